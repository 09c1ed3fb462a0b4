from benchmark.case import BenchError, Keys, Results
from benchmark.peers import Work

NAMES = ("scores", "ids")
MOST_SCORES = 2**30


def matmul_topk(step: Keys) -> Work:
    import torch

    columns = step["train"].T.contiguous()
    blocks = step["queries"].split(max(MOST_SCORES // len(step["train"]), 1))
    # Scores in bfloat16 would tie, and the neighbours would be others.
    options = {"out_dtype": torch.float32} if columns.dtype == torch.bfloat16 else {}

    def work() -> Results:
        found = [torch.mm(queries, columns, **options).topk(step["k"]) for queries in blocks]
        joined = found[0] if len(found) == 1 else map(torch.cat, zip(*found, strict=True))
        return dict(zip(NAMES, joined, strict=True))

    return work


def flat_index(step: Keys) -> Work:
    import faiss

    width = step["train"].shape[1]
    if step["device"] == "cpu":
        index = faiss.IndexFlatIP(width)
    elif hasattr(faiss, "GpuIndexFlatIP"):
        import faiss.contrib.torch_utils  # so that queries and results stay on the GPU

        index = faiss.GpuIndexFlatIP(faiss.StandardGpuResources(), width)
    else:
        raise BenchError("this FAISS is built without GPUs")
    index.add(step["train"])
    return lambda: dict(zip(NAMES, index.search(step["queries"], step["k"]), strict=True))
