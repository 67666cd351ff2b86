"""Lays tokenised texts side by side in blocks of one shape, which one compiled program serves."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from metalearn.models.text_transformer import Packed

_ROW_LENGTHS = (64, 256)
"""Attention costs more in a longer row, and each further length costs a compilation."""
_MOST_PUT_OFF = 32


class Block(NamedTuple):
    """Packed texts, and which text each of them is."""

    packed: Packed
    members: list[int]


def row_length(tokens: int, limit: int) -> int:
    """The length of the rows for a text of so many tokens, in a model with this `limit`."""
    return min(next((x for x in _ROW_LENGTHS if x >= tokens), limit), limit)


def empty_block(rows: int, length: int) -> Any:
    """A `Packed` that is all padding."""
    return Packed(*(np.full((rows, length), fill, np.int32) for fill in (0, 0, -1)))  # type: ignore[arg-type]


def packed_blocks(
    texts: Sequence[Sequence[int]], order: Iterable[int], rows: int, length: int
) -> Iterator[Block]:
    """Takes texts in nearly this `order`. One that doesn't fit waits for the next block."""
    waiting = deque(order)
    while waiting:
        packed, used = empty_block(rows, length), [0] * rows
        members: list[int] = []
        put_off: list[int] = []
        while waiting and len(put_off) < _MOST_PUT_OFF and len(members) < packed.capacity:
            size = len(tokens := texts[number := waiting.popleft()])
            row = next((row for row in range(rows) if used[row] + size <= length), None)
            if row is None:
                put_off.append(number)
                continue
            place = row, slice(used[row], used[row] + size)
            packed.tokens[place], packed.positions[place] = tokens, range(size)
            packed.texts[place], used[row] = len(members), used[row] + size
            members.append(number)
        waiting.extendleft(reversed(put_off))
        yield Block(packed, members)
