"""Exact k nearest neighbours."""

import torch
from torch import Tensor

from shardops import _core
from shardops.torch._groups import Group, name_of
from shardops.torch._operator import operator
from shardops.torch._plans import Call
from shardops.torch._tensors import array, autocast, operand, real_type, require


@operator("knn")
def search(queries: Tensor, train: Tensor, labels: Tensor, k: int, group: str) -> tuple[Tensor, Tensor]:
    """No plan is kept, as it would be little but a copy of the train set."""

    def check() -> None:
        require("test_features_rank", queries, 2)
        require("train_features_rank_T", train, 2, queries)
        require("train_labels_rank", labels.flatten(), 1, queries, is_real=False)
        if labels.is_floating_point() and not torch.equal(labels, labels.long().to(labels.dtype)):
            raise ValueError("train_labels_rank must hold whole numbers")
        if not 1 <= k < 2**31:
            raise ValueError(f"max_k = {k} is outside 1 to 2^31")

    with Call(queries, group) as call:
        call.checked(check)
        is_row_major = train.T.is_contiguous()
        given = operand(queries), operand(train.T if is_row_major else train), operand(labels.flatten(), torch.int64)
        results = [
            queries.new_empty(len(queries), k, dtype=dtype)
            for dtype in (real_type(queries.dtype), torch.int64, torch.int64)
        ]
        _core.find_neighbours(
            call.groups[0],
            array(given[0]),
            array(given[1]),
            not is_row_major,
            array(given[2]),
            k,
            [array(each) for each in results],
        )
    return results[0].to(queries.dtype), results[2].to(labels.dtype)


search.register_fake(
    lambda queries, train, labels, k, group: (
        queries.new_empty(queries.shape[0], k),
        labels.new_empty(queries.shape[0], k),
    )
)


def knn(
    test_features_rank: Tensor,
    train_features_rank_T: Tensor,
    train_labels_rank: Tensor,
    max_k: int,
    group: Group = None,
) -> tuple[Tensor, Tensor]:
    """The largest inner products of this rank's queries with the train rows of all ranks, and those rows' labels.

    Args:
        test_features_rank: [queries, D].
        train_features_rank_T: [D, rows].
        train_labels_rank: [1, rows] or [rows].
        group: by default the world, if there is one.

    Returns:
        Scores and labels [queries, max_k], best first. They have no gradient.
    """
    queries, train = autocast(test_features_rank.detach()), autocast(train_features_rank_T.detach())
    return search(queries, train, train_labels_rank.detach(), max_k, name_of(group))
