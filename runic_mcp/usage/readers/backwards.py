"""Searches a file from its end, in bounded memory however long its lines are."""

import os
from collections.abc import Iterator, Sequence

BLOCK_BYTES = 64 * 1024
LONGEST_LINE_BYTES = 16 * 1024


def lines_holding(needles: Sequence[bytes], path: str, end: int | None = None) -> Iterator[tuple[int, bytes]]:
    """The offset and text of each line before `end` that holds a needle, last first. Very long lines are skipped."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        end = os.fstat(descriptor).st_size if end is None else end
        while end > 0:
            start = max(0, end - BLOCK_BYTES)
            block = os.pread(descriptor, end - start, start)
            while (found := max(block.rfind(needle, 0, max(0, end - start)) for needle in needles)) >= 0:
                end, line = _line_around(descriptor, start + found)
                if line:
                    yield end, line
            # Blocks overlap, so that a needle on the border is whole in the next.
            end = start and min(end, start + max(map(len, needles)) - 1)
    finally:
        os.close(descriptor)


def _line_around(descriptor: int, position: int) -> tuple[int, bytes | None]:
    """Where the search goes on, and the line unless it is too long."""
    start = max(0, position - LONGEST_LINE_BYTES)
    text = os.pread(descriptor, position - start + LONGEST_LINE_BYTES, start)
    first = text.rfind(b"\n", 0, position - start) + 1
    last = text.find(b"\n", position - start)
    line = text[first:last] if last >= 0 else text[first:]
    return start + first, line if len(line) < LONGEST_LINE_BYTES else None
