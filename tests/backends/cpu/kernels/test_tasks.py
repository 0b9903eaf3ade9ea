import itertools

import pytest

from irc.backends.cpu.kernels import Gemm, convolution
from irc.backends.cpu.program.operations import Window
from irc.backends.cpu.target import named_target

TARGET = named_target("avx512")


@pytest.mark.parametrize("threads", [2, 4])
def test_tasks_part_evenly_among_threads(threads):
    for rows, depth, columns in itertools.product((49, 128, 1500), (64, 384, 1536), (24, 192, 384, 2048)):
        tasks = Gemm(TARGET, depth, columns).plan(threads, rows).tasks
        small = rows * depth * columns < 1 << 20
        assert small or tasks % threads == 0 or tasks >= 8 * threads, (rows, depth, columns)


def test_tiny_work_wakes_no_thread():
    assert Gemm(TARGET, 24, 96).plan(8, 1).tasks == 1


def test_scratch_does_not_grow_with_the_image_or_the_dilation():
    kernel = convolution(TARGET, 256, 64, Window((3, 3), dilations=(36, 36)), winograd=False)
    assert kernel.plan(2, 4, (2000, 2000), (2000, 2000), (36, 36)).scratch < 2 << 20
