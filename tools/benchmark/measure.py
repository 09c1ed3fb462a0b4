"""Takes every figure of one case."""

import importlib.util
import json
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from benchmark import peers
from benchmark.case import BenchError, Case, Keys, Results, prepare
from benchmark.check import require_agreement
from benchmark.peers import Peer
from benchmark.process import CORES, call
from benchmark.program import Layout, Program, Timing

ONE_CORE = Layout(ranks=1, threads=1)
TWO_RANKS = Layout(ranks=2, threads=1)


@dataclass
class Row:
    name: str
    timings: dict[Layout, Timing] = field(default_factory=dict)
    peer_seconds: dict[str, float] = field(default_factory=dict)
    yardstick: str = ""
    yardstick_seconds: float = 0
    """What a plain GEMM needs for the case's nominal flops, or a copy for its inputs and outputs."""
    failure: str = ""

    @property
    def best_layout(self) -> Layout:
        return min(self.timings, key=lambda layout: self.timings[layout].seconds)

    @property
    def seconds(self) -> float:
        return self.timings[self.best_layout].seconds

    @property
    def best_peer(self) -> str:
        return min(self.peer_seconds, key=self.peer_seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.peer_seconds[self.best_peer] / self.seconds


class Bench:
    def __init__(self, program: Program, repeat: int, with_peers: bool) -> None:
        self.program = program
        self.repeat = repeat
        self.with_peers = with_peers
        self.notes: list[str] = [] if with_peers else ["No peers were run."]
        self.gemm_rate = 0.0
        """In flops a second, once it is measured."""

    def layouts(self) -> list[Layout]:
        threaded = Layout(ranks=1, threads=CORES)
        if self.program.on_gpu or CORES == 1:
            return [threaded]
        return list(dict.fromkeys([threaded, Layout(ranks=CORES, threads=1), TWO_RANKS, ONE_CORE]))

    def measure(self, deck: Path) -> Row:
        row = Row(deck.stem)
        with tempfile.TemporaryDirectory(prefix="shardops-bench-") as folder:
            case = prepare(deck, Path(folder))
            try:
                results = self.time_program(case, row)
                self.time_peers(case, results, row)
                self.time_yardstick(case, results, row)
            except BenchError as error:
                row.failure = str(error)
        return row

    def time_program(self, case: Case, row: Row) -> Results:
        first, *others = self.layouts()
        row.timings[first], results = self.program.run(case, first, self.repeat)
        for layout in others:
            row.timings[layout], again = self.program.run(case, layout, self.repeat)
            require_agreement(case.step, again, results, f"shardops at {first} and at {layout}")
        return results

    def time_peers(self, case: Case, results: Results, row: Row) -> None:
        for peer in peers.peers_of(case.step) if self.with_peers else []:
            if outcome := self.run_peer(peer, case.step, case.folder):
                row.peer_seconds[peer.label], theirs = outcome
                require_agreement(case.step, results, theirs, f"shardops and {peer.label}")

    def time_yardstick(self, case: Case, results: Results, row: Row) -> None:
        flops = row.timings[row.best_layout].flops
        if flops > 0 and "psi_indices" not in case.step:
            if not self.gemm_rate:
                side = 8192 if self.program.on_gpu else 3072
                seconds = self.fastest(peers.GEMM, {"side": side}, case.folder)
                self.gemm_rate = 2 * side**3 / seconds if seconds else 0
            row.yardstick, row.yardstick_seconds = "GEMM", flops / self.gemm_rate if self.gemm_rate else 0
        else:
            moved = case.input_bytes + self.output_bytes(case, results)
            row.yardstick, row.yardstick_seconds = "copy", self.fastest(peers.COPY, {"bytes": moved // 2}, case.folder)

    @staticmethod
    def output_bytes(case: Case, results: Results) -> int:
        """h5py widens bfloat16 as it reads."""
        rounded = case.step["op"] == "tiled_decode" and case.step.get("output_type", "bfloat16") == "bfloat16"
        return sum(values.size * (2 if rounded else values.itemsize) for values in results.values())

    def fastest(self, candidates: list[Peer], job: Keys, folder: Path) -> float:
        """Seconds, or 0 if none could be run."""
        usable = [peer for peer in candidates if self.with_peers or peer.library == "numpy"]
        outcomes = [self.run_peer(peer, job, folder) for peer in usable]
        return min((outcome[0] for outcome in outcomes if outcome), default=0)

    def run_peer(self, peer: Peer, step: Keys, folder: Path) -> tuple[float, Results] | None:
        if self.program.on_gpu and not peer.library.startswith("torch"):
            return None  # it would run on the host
        if importlib.util.find_spec(peer.library) is None:
            self.note(f"{peer.library} is not installed, so the peers that need it were left out.")
            return None
        output = folder / "peer.npz"
        device = "cuda" if self.program.on_gpu else "cpu"
        request = {"peer": asdict(peer), "step": step, "device": device, "repeat": self.repeat, "output": str(output)}
        try:
            call([sys.executable, "-P", "-m", peers.__name__, json.dumps(request)], {"OMP_NUM_THREADS": str(CORES)})
        except BenchError as error:
            self.note(f"{peer.label} ({peer.function}) was left out: {error}")
            return None
        with np.load(output) as saved:
            results = dict(saved)
        return float(results.pop("seconds")), results

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
