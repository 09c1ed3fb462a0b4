"""Takes every figure of the cases."""

import importlib.util
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

from benchmark import peers
from benchmark.case import ARITHMETICS, BenchError, Case, Keys
from benchmark.catalog import Entry
from benchmark.check import require_agreement
from benchmark.inputs import prepare
from benchmark.peers import Peer
from benchmark.peers.worker import Job, Outcome
from benchmark.pool import GpuPool, race_apart
from benchmark.process import CORES
from benchmark.program import ONE_CORE, TWO_RANKS, Layout, Program, Timing, read_results
from benchmark.report import Report, Row

THREADED = Layout(ranks=1, threads=CORES)
PACKAGES = ("torch", "faiss-cpu", "faiss-gpu", "torch-harmonics", "diffusers")


def host_name() -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{CORES} cores of {model[1] if model else platform.machine()}"


class Bench:
    def __init__(self, program: Program, repeat: int, with_peers: bool) -> None:
        self.program = program
        self.with_peers = with_peers
        self.pool: GpuPool | None = None
        self.outputs: dict[str, Path] = {}
        self.timings: dict[str, Timing] = {}
        self.began = time.monotonic()
        info = program.info
        versions = [f"shardops {info['version']}"]
        for package in PACKAGES if with_peers else ():
            versions += [f"{package} {found.version}" for found in metadata.distributions(name=package)][:1]
        hardware = (
            f"one {info['backend']} GPU beside {host_name()}" if program.on_gpu else f"{host_name()}, {info['simd']}"
        )
        self.report = Report(program.on_gpu, repeat, hardware, versions)
        if not with_peers:
            self.report.note("No peers were run.")

    def measure(self, entries: list[Entry]) -> Iterator[Row]:
        """A GPU takes all cases through each stage together, as starting a process takes longer than their runs."""
        with_models = [entry for entry in entries if entry.name.startswith("checkpoint")]
        if with_models and importlib.util.find_spec("diffusers") is None:
            self.report.note("diffusers is not installed, so the cases whose checkpoints it makes were left out.")
            entries = [entry for entry in entries if entry not in with_models]
        for batch in [entries] if self.program.on_gpu else [[entry] for entry in entries]:
            with tempfile.TemporaryDirectory(prefix="shardops-bench-") as folder, ExitStack() as stack:
                if self.program.on_gpu and self.with_peers:
                    self.pool = GpuPool(len(batch))
                    stack.callback(self.pool.close)
                for row in self.measure_together(batch, Path(folder)):
                    self.report.rows.append(row)
                    yield row

    def measure_together(self, entries: list[Entry], folder: Path) -> Iterator[Row]:
        cases = prepare(entries, folder)
        rows = {case.name: Row(case.name) for case in cases}
        self.wait_for_pool()
        self.progress("drew the inputs")
        for arithmetic in ARITHMETICS:
            if alike := [case for case in cases if case.arithmetic == arithmetic]:
                self.time_program(alike, rows, folder)
        self.progress("timed shardops")
        jobs = {case.name: self.peer_job(case) for case in cases if not rows[case.name].failure}
        if self.pool:
            self.pool.set_up(list(jobs.values()))
            self.progress("compiled the peers")
        for name, row in rows.items():
            if name in jobs:
                self.time_peers(jobs[name], row)
                self.time_yardstick(jobs[name].case, row)
            yield row
        self.progress("timed the peers")

    def progress(self, text: str) -> None:
        if self.program.on_gpu:
            print(f"{text} after {time.monotonic() - self.began:.0f} s", file=sys.stderr, flush=True)

    def wait_for_pool(self) -> None:
        try:
            if self.pool:
                self.report.hardware = f"one {self.pool.wait_for_start()} beside {host_name()}"
        except BenchError as error:
            self.report.note(f"The peers were left out: {error}")
            self.pool = None

    def time_program(self, cases: list[Case], rows: dict[str, Row], folder: Path) -> None:
        output = folder / f"{cases[0].name}.h5"
        try:
            for case, timing in zip(cases, self.program.run(cases, THREADED, self.report.repeat, output), strict=True):
                self.outputs[case.name], self.timings[case.name] = output, timing
                rows[case.name].layout_seconds[str(THREADED)] = timing.seconds
                if not self.program.on_gpu:  # where a deck has several steps, the peak is that of all so far
                    rows[case.name].peak_bytes = timing.peak_bytes
                    self.time_other_layouts(case, rows[case.name], folder)
        except BenchError as error:
            if len(cases) == 1:
                rows[cases[0].name].failure = str(error)
                return
            for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]):  # to find those at fault
                self.time_program(half, rows, folder)

    def time_other_layouts(self, case: Case, row: Row, folder: Path) -> None:
        if CORES == 1:
            return
        first, output = read_results(self.outputs[case.name], case), folder / "again.h5"
        for layout in dict.fromkeys([Layout(ranks=CORES, threads=1), TWO_RANKS, ONE_CORE]):
            (timing,) = self.program.run([case], layout, self.report.repeat, output)
            require_agreement(case, read_results(output, case), first, f"shardops at {THREADED} and at {layout}")
            if timing.seconds < row.seconds:
                row.peak_bytes = timing.peak_bytes
            row.layout_seconds[str(layout)] = timing.seconds

    def peer_job(self, case: Case) -> Job:
        candidates = peers.gpu_peers(case) if self.program.on_gpu else peers.host_peers(case)
        return self.job(case, candidates if self.with_peers else [], self.outputs[case.name])

    def time_peers(self, job: Job, row: Row) -> None:
        for outcome in self.race(job):
            row.peer_seconds[outcome.peer.label] = outcome.seconds
            row.difference = max(row.difference, outcome.difference)
            row.failure = row.failure or outcome.disagreement

    def time_yardstick(self, case: Case, row: Row) -> None:
        timing, rates = self.timings[case.name], self.report.gemm_rates
        if timing.flops == 0 or "psi_indices" in case.step:
            moved = case.input_bytes + timing.output_bytes
            row.yardstick, row.yardstick_seconds = "copy", self.fastest(peers.COPY, {"bytes": moved // 2})
            return
        arithmetic, side = (case.arithmetic, 8192) if self.program.on_gpu else ("float32", 3072)
        if arithmetic not in rates:
            square = {"side": side, "type": "bfloat16" if arithmetic == "bfloat16" else "float32"}
            if not (seconds := self.fastest(peers.GEMM, square, arithmetic)):
                return
            rates[arithmetic] = 2 * side**3 / seconds
        row.yardstick, row.yardstick_seconds = "GEMM", timing.flops / rates[arithmetic]

    def fastest(self, candidates: list[Peer], keys: Keys, arithmetic: str = "float32") -> float:
        """Seconds, or 0 if none could be run."""
        if self.program.on_gpu:
            usable = [peer for peer in candidates if peer.library != "numpy"]
        else:
            usable = [peer for peer in candidates if self.with_peers or peer.library == "numpy"]
        outcomes = self.race(self.job(Case("yardstick", keys, arithmetic), usable))
        return min((outcome.seconds for outcome in outcomes), default=0)

    def job(self, case: Case, candidates: list[Peer], output: Path | None = None) -> Job:
        if self.program.on_gpu and not self.pool:
            candidates = []
        missing = {peer.library for peer in candidates if importlib.util.find_spec(peer.library) is None}
        for library in missing:
            self.report.note(f"{library} is not installed, so the peers that need it were left out.")
        installed = [peer for peer in candidates if peer.library not in missing]
        return Job(case, installed, "cuda" if self.program.on_gpu else "cpu", self.report.repeat, output)

    def race(self, job: Job) -> list[Outcome]:
        """Returns the outcomes of the peers that could be run."""
        outcomes = self.pool.race(job) if self.pool else race_apart(job)
        for outcome in outcomes:
            if outcome.excuse:
                self.report.left_out.setdefault(f"{outcome.peer.label}: {outcome.excuse}", []).append(job.case.name)
        return [outcome for outcome in outcomes if not outcome.excuse]
