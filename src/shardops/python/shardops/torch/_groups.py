"""Process groups as the library's ranks. An operator gets a group by its name, which torch.compile can trace."""

import ctypes
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from shardops import _core

Group: TypeAlias = "dist.ProcessGroup | None"
Messages = list[tuple[int, int, int]]

ALONE = ""
_joined: weakref.WeakKeyDictionary[Any, _core.Ranks] = weakref.WeakKeyDictionary()
_alone: list[_core.Ranks] = []


def name_of(group: Group) -> str:
    """None is the world, if there is one."""
    if group is None:
        if not (dist.is_available() and dist.is_initialized()):
            return ALONE
        group = dist.group.WORLD
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError("group must be a process group that this rank belongs to")
    return ALONE if group.size() == 1 else group.group_name


def group_named(name: str) -> Any:
    return dist.distributed_c10d._resolve_process_group(name)  # type: ignore[arg-type]


def size_and_rank(name: str) -> tuple[int, int]:
    return (1, 0) if name == ALONE else (group_named(name).size(), group_named(name).rank())


def host_bytes(address: int, count: int) -> torch.Tensor:
    return torch.frombuffer((ctypes.c_char * count).from_address(address), dtype=torch.uint8)


def device_bytes(address: int, count: int) -> torch.Tensor:
    if _core.device_type == "cpu":
        return host_bytes(address, count)
    layout = {"shape": (count,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device="cuda")


class Transport:
    """Moves the library's bytes. gloo carries them in the host's memory, and NCCL in the GPU's."""

    def __init__(self, group: Any) -> None:
        self.group = weakref.ref(group)
        self.size = group.size()
        backends = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
        self.for_words = "cpu" if "cpu" in backends else "cuda"
        self.for_tensors = "cpu" if backends.get("cuda", "gloo") == "gloo" else _core.device_type
        if self.for_tensors not in backends:
            raise ValueError(
                f"this build of shardops is for the CPU, which a group of {dist.get_backend(group)} does not serve"
            )

    def all_gather(self, own: int, count: int, everyone: int) -> None:
        gathered = torch.empty(self.size * count, dtype=torch.uint8, device=self.for_words)
        dist.all_gather_into_tensor(gathered, host_bytes(own, count).to(self.for_words), self.group())
        host_bytes(everyone, len(gathered)).copy_(gathered)

    def start(self, sends: Messages, receives: Messages) -> Callable[[], None]:
        group = self.group()
        targets = [device_bytes(address, count) for _, address, count in receives]
        arriving = [target.to(self.for_tensors) for target in targets]
        leaving = [device_bytes(address, count).to(self.for_tensors) for _, address, count in sends]
        operations = [
            dist.P2POp(action, tensor, group=group, group_peer=peer)
            for action, tensors, messages in ((dist.irecv, arriving, receives), (dist.isend, leaving, sends))
            for tensor, (peer, _, _) in zip(tensors, messages, strict=True)
        ]
        works = dist.batch_isend_irecv(operations)

        def wait() -> None:
            for work in works:
                work.wait()
            for target, arrived in zip(targets, arriving, strict=True):
                if arrived is not target:
                    target.copy_(arrived)
            operations.clear()

        return wait


def ranks_named(name: str) -> _core.Ranks:
    """Collective, the first time."""
    if name == ALONE:
        if not _alone:
            _alone.append(_core.Ranks())
        return _alone[0]
    group = group_named(name)
    if group not in _joined:
        transport = Transport(group)
        _joined[group] = _core.Ranks(group.rank(), group.size(), transport.all_gather, transport.start)
    return _joined[group]
