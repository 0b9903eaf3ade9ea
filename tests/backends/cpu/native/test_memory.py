import pytest

from irc.backends.cpu.native import Arena, address_of, allocate


def test_an_arena_hands_out_zeroed_aligned_and_separate_bytes():
    arena, sizes = Arena(), [0, 1, 100, 70_000, 3 << 20, 5, 1 << 20]
    blocks = [arena.take(size) for size in sizes]
    for number, block in enumerate(blocks):
        assert not block.any() and (address_of(block) % 64 == 0 or not block.size)
        block[:] = number
    assert [len(block) for block in blocks] == sizes
    assert all((block == number).all() for number, block in enumerate(blocks))


def test_too_much_is_a_memory_error():
    with pytest.raises(MemoryError):
        allocate(1 << 70)
