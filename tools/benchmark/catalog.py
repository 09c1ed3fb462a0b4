"""Which cases there are: every deck as it is written, and variants of some."""

from dataclasses import dataclass
from pathlib import Path

from benchmark.case import BenchError

DECKS = Path(__file__).resolve().parents[2] / "inputs" / "bench"

HOST_VARIANTS = {"conv3d-256": ["bfloat16"], "knn-128k": ["clustered", "repeated"], "siglip-gradients": ["bfloat16"]}
GPU_VARIANTS = {
    "checkpoint": ["tf32", "bfloat16"],
    "conv3d-depthwise": ["bfloat16"],
    "conv3d": ["tf32", "bfloat16"],
    "disco-1deg": ["tf32"],
    "disco-half-deg": ["tf32"],
    "knn-128k": ["clustered", "bfloat16"],
    "siglip": ["bfloat16"],
    "tiled-layers": ["tf32", "bfloat16"],
}
"""By the first key that starts a deck's name."""


@dataclass(frozen=True)
class Entry:
    deck: Path
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.deck.stem}-{self.variant}" if self.variant else self.deck.stem


def find_entries(prefixes: list[str], on_gpu: bool) -> list[Entry]:
    """The decks of gpu/ would take a host too long."""
    variants = GPU_VARIANTS if on_gpu else HOST_VARIANTS
    entries = []
    for deck in sorted(DECKS.glob("**/*.toml" if on_gpu else "*.toml"), key=lambda deck: deck.stem):
        others = next((names for start, names in variants.items() if deck.stem.startswith(start)), [])
        entries += [Entry(deck, variant) for variant in ["", *others]]
    for prefix in prefixes:
        if not any(entry.name.startswith(prefix) for entry in entries):
            raise BenchError(f"no case starts with {prefix!r}; there are {', '.join(entry.name for entry in entries)}")
    return [entry for entry in entries if not prefixes or entry.name.startswith(tuple(prefixes))]
