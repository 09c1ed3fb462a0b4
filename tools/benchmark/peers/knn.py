from benchmark.case import Keys
from benchmark.peers import Work

NAMES = ("scores", "ids")


def matmul_topk(step: Keys) -> Work:
    columns = step["train"].T.contiguous()
    return lambda: dict(zip(NAMES, (step["queries"] @ columns).topk(step["k"]), strict=True))


def flat_index(step: Keys) -> Work:
    import faiss

    index = faiss.IndexFlatIP(step["train"].shape[1])
    index.add(step["train"])
    return lambda: dict(zip(NAMES, index.search(step["queries"], step["k"]), strict=True))
