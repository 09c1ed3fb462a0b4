"""The results as Markdown."""

from benchmark.case import ARITHMETICS
from benchmark.program import ONE_CORE, TWO_RANKS
from benchmark.report import Report, Row

RACE = ["fastest peer", "its time", "speed-up"]
HOST_COLUMNS = [
    "case",
    "time",
    "ranks x threads",
    *RACE,
    "for scale",
    "peak memory a rank",
    "1 rank, 1 core",
    "2 ranks, 2 cores",
]
GPU_COLUMNS = ["case", "time", *RACE, "difference", "for scale"]

GPU_METHOD = (
    "Both sides use the arithmetic that ends the case's name, and otherwise float32 without TF32. PyTorch runs eagerly"
    " and under torch.compile, with cudnn.benchmark. The difference is the largest relative L2 distance to a peer's"
    " result."
)
LESS_PRECISION = (
    "In bfloat16 PyTorch rounds logits, activations and results to bfloat16 (k-NN's scores aside), so it writes half as"
    " many bytes and keeps less precision than shardops, whose results are float32."
)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def cells(row: Row) -> dict[str, str]:
    """By column."""
    if row.failure:
        return {"case": row.name, "time": "FAILED"}
    found = {"case": row.name, "time": duration(row.seconds), "ranks x threads": row.best_layout}
    found["peak memory a rank"] = f"{row.peak_bytes / 1e6:.0f} MB"
    if row.peer_seconds:
        verdict = f"{row.speedup:.2f}x" + (" (slower)" if row.speedup < 1 else "")
        found |= zip(RACE, [row.best_peer, duration(row.peer_seconds[row.best_peer]), verdict], strict=True)
        found["difference"] = f"{row.difference:.0e}"
    if str(TWO_RANKS) in row.layout_seconds:
        one, two = row.layout_seconds[str(ONE_CORE)], row.layout_seconds[str(TWO_RANKS)]
        found |= {"1 rank, 1 core": duration(one), "2 ranks, 2 cores": f"{duration(two)} ({one / two:.2f}x)"}
    if row.yardstick_seconds:
        found["for scale"] = f"a {row.yardstick} takes {duration(row.yardstick_seconds)}"
    return found


def columns(report: Report) -> list[str]:
    return GPU_COLUMNS if report.on_gpu else HOST_COLUMNS


def joined(items: list[str]) -> str:
    return f"| {' | '.join(items)} |"


def heading(report: Report) -> str:
    return joined(columns(report)) + "\n" + joined(["---"] * len(columns(report)))


def line(report: Report, row: Row) -> str:
    found = cells(row)
    return joined([found.get(column, "-") for column in columns(report)])


def footer(report: Report) -> str:
    raced = [row for row in report.rows if row.peer_seconds]
    lines = [
        f"On {report.hardware}; {', '.join(report.versions)}."
        f" Times are the best of up to {report.repeat} after a warm-up.",
        "For scale is the time of a plain GEMM with as many multiplications as the case's formula, or of a copy of as"
        " many bytes as its inputs and outputs hold.",
    ]
    for arithmetic, rate in report.gemm_rates.items():
        lines.append(f"The plain {ARITHMETICS[arithmetic]} GEMM ran at {rate / 1e9:.0f} GFLOP/s.")
    if report.on_gpu and raced:
        lines.append(GPU_METHOD)
    if any(row.name.endswith("bfloat16") and not row.best_peer.endswith("float32") for row in raced):
        lines.append(LESS_PRECISION)
    lines += report.notes
    lines += [f"Left out of {', '.join(names)}: {excuse}" for excuse, names in report.left_out.items()]
    if unchecked := [row.name for row in report.rows if not row.peer_seconds and not row.failure]:
        lines.append(f"Not checked against any peer: {', '.join(unchecked)}.")
    lines += [f"{row.name} FAILED: {row.failure}" for row in report.rows if row.failure]
    return "\n".join(lines)
