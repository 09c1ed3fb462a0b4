"""What every call into the library needs: its turn, and ranks that fail together."""

import threading
import zlib
from collections.abc import Sequence

from shardops import _core

turn = threading.RLock()
"""The library runs one call at a time."""


def checksum(value: object) -> int:
    """The same in every process, as `hash` is not."""
    text = repr(value).encode()
    return zlib.crc32(text) << 20 ^ zlib.adler32(text)


def agree(groups: Sequence[_core.Ranks], fault: Exception | None, value: int = 0) -> list[float]:
    """Raises a fault of any rank of a grid of groups on all its ranks.

    Returns the ranks' values for one group, and for more a list that depends on all their values.
    """
    values = [float(value)]
    for group in groups:
        if group.size == 1:
            continue
        values = group.all_gather(-1 if fault else values[0] if len(values) == 1 else checksum(values))
        if -1 in values:
            first = values.index(-1)
            message = group.broadcast(str(fault), first)
            if group.rank != first or not isinstance(fault, ValueError):
                fault = ValueError(message)
    if fault:
        raise fault
    return values
