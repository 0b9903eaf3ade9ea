"""Shares the arena among a segment's buffers by their lifetimes, once for all sizes."""

from collections import Counter
from collections.abc import Container, Sequence

from irc.backends.cpu.program.buffers import Buffer
from irc.backends.cpu.program.sizes import Size, nominal
from irc.backends.cpu.scheduling.launches import Launch

Layout = list[list[Buffer]]
"""Regions, one after another. Each is as large as the largest of its buffers, which take turns in it."""


def plan_memory(launches: Sequence[Launch], arrays: Container[Buffer]) -> Layout:
    def in_arena(launch: Launch) -> list[Buffer]:
        buffers = dict.fromkeys(address.buffer for address in launch.addresses)
        return [buffer for buffer in buffers if buffer not in arrays and buffer.constant is None]

    last = {buffer: launch for launch in launches for buffer in in_arena(launch)}
    writers = Counter(buffer for launch in launches for buffer in launch.writes)
    regions: Layout = []
    sizes: list[set[Size]] = []
    region_of: dict[Buffer, int] = {}
    free: list[int] = []
    for launch in launches:
        dying = [buffer for buffer in in_arena(launch) if last[buffer] is launch]
        for buffer in in_arena(launch):
            if buffer in region_of:
                continue
            spare = [
                other for other in launch.may_overwrite if other in dying and other.bytes == buffer.bytes
            ]
            if spare and writers[buffer] == 1:
                region = region_of[spare[0]]
                dying.remove(spare[0])
            elif (best := _best_fit(buffer.bytes, free, sizes)) is not None:
                free.remove(region := best)
            else:
                region = len(regions)
                regions.append([])
                sizes.append(set())
            region_of[buffer] = region
            regions[region].append(buffer)
            sizes[region].add(buffer.bytes)
        free += [region_of[buffer] for buffer in dying]
    return regions


def _best_fit(size: Size, free: Sequence[int], sizes: Sequence[set[Size]]) -> int | None:
    """The region that grows least, then the smallest, then the one last used, which may still be in cache."""
    wanted = nominal(size)

    def cost(region: int) -> tuple[int, bool, int]:
        room = max(map(nominal, sizes[region]))
        return max(wanted - room, 0), size not in sizes[region], room

    return min(reversed(free[-32:]), key=cost, default=None)
