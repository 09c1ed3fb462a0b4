"""What a run found: all that its table and chart need, so that they can be made again elsewhere."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmark.case import BenchError


@dataclass
class Row:
    name: str
    layout_seconds: dict[str, float] = field(default_factory=dict)
    """By "RANKS x THREADS"."""
    peak_bytes: int = 0
    peer_seconds: dict[str, float] = field(default_factory=dict)
    difference: float = 0
    """The largest relative L2 difference from a peer's result."""
    yardstick: str = ""
    yardstick_seconds: float = 0
    """What a plain GEMM needs for the case's nominal flops, or a copy for its inputs and outputs."""
    failure: str = ""

    @property
    def best_layout(self) -> str:
        return min(self.layout_seconds, key=self.layout_seconds.__getitem__)

    @property
    def seconds(self) -> float:
        return self.layout_seconds[self.best_layout]

    @property
    def best_peer(self) -> str:
        return min(self.peer_seconds, key=self.peer_seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.peer_seconds[self.best_peer] / self.seconds


@dataclass
class Report:
    on_gpu: bool
    repeat: int
    hardware: str
    versions: list[str]
    gemm_rates: dict[str, float] = field(default_factory=dict)
    """In flops a second, by arithmetic."""
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The cases that a peer could not run, by "PEER: REASON"."""
    rows: list[Row] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")


def load_report(path: Path) -> Report:
    try:
        saved = json.loads(path.read_text())
        return Report(**saved | {"rows": [Row(**row) for row in saved["rows"]]})
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError, KeyError) as error:
        raise BenchError(f"{path} was not written by --json: {error}") from error
