"""The results as Markdown."""

import platform
import re
from importlib import metadata
from pathlib import Path

from benchmark.measure import ONE_CORE, TWO_RANKS, Bench, Row
from benchmark.process import CORES

COLUMNS = [
    "case",
    "time",
    "ranks x threads",
    "fastest peer",
    "its time",
    "speed-up",
    "for scale",
    "peak memory a rank",
    "1 rank, 1 core",
    "2 ranks, 2 cores",
]


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def cells(row: Row) -> list[str]:
    if row.failure:
        return [row.name, "FAILED", *["-"] * (len(COLUMNS) - 2)]
    peer, scaling = ["-"] * 3, ["-"] * 2
    if row.peer_seconds:
        verdict = f"{row.speedup:.2f}x" + (" (slower)" if row.speedup < 1 else "")
        peer = [row.best_peer, duration(row.peer_seconds[row.best_peer]), verdict]
    if TWO_RANKS in row.timings:
        one, two = row.timings[ONE_CORE].seconds, row.timings[TWO_RANKS].seconds
        scaling = [duration(one), f"{duration(two)} ({one / two:.2f}x)"]
    scale = f"a {row.yardstick} takes {duration(row.yardstick_seconds)}" if row.yardstick_seconds else "-"
    memory = f"{row.timings[row.best_layout].peak_bytes / 1e6:.0f} MB"
    return [row.name, duration(row.seconds), str(row.best_layout), *peer, scale, memory, *scaling]


def line(items: list[str]) -> str:
    return f"| {' | '.join(items)} |"


def heading() -> str:
    return line(COLUMNS) + "\n" + line(["---"] * len(COLUMNS))


def hardware(bench: Bench) -> str:
    info = bench.program.info
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    host = f"{CORES} cores of {model[1] if model else platform.machine()}"
    return f"one {info['backend']} GPU beside {host}" if bench.program.on_gpu else f"{host}, {info['simd']}"


def footer(bench: Bench, rows: list[Row]) -> str:
    libraries = [f"shardops {bench.program.info['version']}"]
    for package in ("torch", "faiss-cpu", "torch-harmonics") if bench.with_peers else ():
        libraries += [f"{package} {found.version}" for found in metadata.distributions(name=package)][:1]
    lines = [
        f"On {hardware(bench)}; {', '.join(libraries)}. Times are the best of up to {bench.repeat} after a warm-up.",
        "For scale is the time of a plain GEMM with as many multiplications as the case's formula, or of a copy of as"
        " many bytes as its inputs and outputs hold.",
    ]
    if bench.gemm_rate:
        lines.append(f"The plain float32 GEMM ran at {bench.gemm_rate / 1e9:.0f} GFLOP/s.")
    lines += bench.notes
    if unchecked := [row.name for row in rows if not row.peer_seconds and not row.failure]:
        lines.append(f"Not checked against any peer: {', '.join(unchecked)}.")
    lines += [f"{row.name} FAILED: {row.failure}" for row in rows if row.failure]
    return "\n".join(lines)
