"""Calls, and the plans that they keep. Plans are made by all ranks together, so ranks agree on every hit."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

import torch
from torch import Tensor

from shardops import _core
from shardops._calls import agree, checksum, turn
from shardops.torch._groups import ranks_named


@dataclass
class Entry:
    plan: Any
    bytes: int
    built_from: list[Tensor]
    """Copies of the tensors that only a new plan can change."""
    weights: list[Tensor] | None
    """Copies of those that the plan holds, or None if they are to be set again."""


class Cache:
    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, Entry] = OrderedDict()
        self.most_plans = 128
        self.most_bytes = 2**31

    def trim(self, spared: int) -> None:
        """Drops those that were used longest ago."""
        while len(self.entries) > spared and (
            len(self.entries) > self.most_plans or sum(entry.bytes for entry in self.entries.values()) > self.most_bytes
        ):
            self.entries.popitem(last=False)


cache = Cache()
_interrupted: list[Any] = []
"""Plans into whose memory another rank may yet send."""


def limit_plans(count: int = 128, total_bytes: int = 2**31) -> None:
    """Bounds the plans that calls keep for later ones with the same shapes. `limit_plans(0)` frees all."""
    with turn:
        cache.most_plans, cache.most_bytes = count, total_bytes
        cache.trim(0)


def same_bits(kept: list[Tensor] | None, given: list[Tensor]) -> bool:
    def bits(tensor: Tensor) -> Tensor:
        flat = tensor.view(-1).view(torch.uint8)
        return flat.view(torch.int64) if len(flat) % 8 == 0 and flat.storage_offset() % 8 == 0 else flat

    return kept is not None and all(
        torch.equal(bits(a), bits(b)) for a, b in zip(kept, given, strict=True) if a.numel()
    )


class Call:
    """One rank's part in a call. Within it, `checked` and then `plan` are collective."""

    def __init__(self, tensor: Tensor, *groups: str) -> None:
        self.tensor, self.names = tensor, groups
        self.key: Hashable = None

    def __enter__(self) -> Self:
        turn.acquire()
        try:
            self.threads = torch.get_num_threads()
            if self.tensor.is_cuda and _core.device_type == "cuda":
                stream = torch.cuda.current_stream(self.tensor.device)
                _core.enter(self.threads, stream.device_index, stream.cuda_stream)
            else:
                _core.enter(self.threads, -1, 0)
            self.groups = [ranks_named(name) for name in self.names]
        except BaseException:
            turn.release()
            raise
        self.is_alone = all(group.size == 1 for group in self.groups)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None and not isinstance(error, ValueError):
            entry = cache.entries.pop(self.key, None)
            if not self.is_alone:
                _interrupted.append(entry)
        turn.release()

    def checked(self, check: Callable[[], Hashable]) -> None:
        """`check` raises for bad input, or returns all that this rank's plan depends on."""
        fault, own = None, None
        try:
            own = (check(), self.threads)
        except (ValueError, TypeError, MemoryError) as error:
            fault = error
        everyone = agree(self.groups, fault, 0 if self.is_alone else checksum(own))
        self.key = (own, *self.groups, *everyone)

    def most(self, value: int) -> int:
        for group in self.groups:
            value = value if group.size == 1 else int(max(group.all_gather(value)))
        return value

    def plan(
        self,
        build: Callable[[], Any],
        built_from: list[Tensor] | None = None,
        weights: list[Tensor] | None = None,
        set_weights: Callable[[Any], None] | None = None,
    ) -> Any:
        """Tensors are compared by their values, as no address or version tells whether they have changed."""
        built_from, weights = built_from or [], weights or []
        entry = cache.entries.get(self.key)
        fresh, stale, missing = range(3)
        state = missing
        if entry and same_bits(entry.built_from, built_from):
            state = fresh if same_bits(entry.weights, weights) else stale
        state = self.most(state)

        def copies() -> list[Tensor] | None:
            # On a GPU the comparison would wait, and cost more than it saves.
            return None if weights and weights[0].is_cuda else [weight.clone() for weight in weights]

        if entry is None or state == missing:
            del entry
            cache.entries.pop(self.key, None)
            before = _core.held_bytes()
            plan = build()
            held = _core.held_bytes() - before + sum(tensor.nbytes for tensor in built_from + weights)
            cache.entries[self.key] = Entry(plan, held, [tensor.clone() for tensor in built_from], copies())
            cache.trim(min(cache.most_plans, 1))
            return plan
        cache.entries.move_to_end(self.key)
        if state == stale and set_weights:
            entry.weights = None
            set_weights(entry.plan)
            entry.weights = copies()
        return entry.plan
