"""Runs under torchrun. All ranks draw the whole problem, solve it with PyTorch in float64, and give their own parts."""

import pytest
import torch
import torch.distributed as dist
from conftest import CASES, assert_close
from torch.nn import functional

import shardops.torch as ops


def leaves(*tensors, dtype=torch.float32):
    return [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]


def total(share):
    dist.all_reduce(share := share.clone())
    return share


def siglip(sizes, weights, loss_function=ops.siglip_loss):
    whole = leaves(
        *functional.normalize(torch.randn(2, sum(sizes), 7), dim=2), *torch.tensor([5.0, -2]), dtype=torch.float64
    )
    rows = functional.softplus((whole[2] * whole[0] @ whole[1].T + whole[3]) * (1 - 2 * torch.eye(sum(sizes)))).sum(1)
    losses = torch.stack([part.sum() / max(len(part), 1) for part in rows.split(sizes)])
    losses.backward(torch.tensor(weights, dtype=torch.float64))
    own = leaves(whole[0].split(sizes)[rank], whole[1].split(sizes)[rank], *whole[2:])
    loss = loss_function(*own)
    (loss * weights[rank]).backward()
    assert_close(loss, losses[rank])
    for i in (0, 1):
        assert_close(own[i].grad, whole[i].grad.split(sizes)[rank])
        assert_close(total(own[2 + i].grad), whole[2 + i].grad, 1e-4)


def knn():
    queries, train, labels = torch.randn(7, 5), torch.randn(30, 5), torch.randperm(30).int()
    own = queries.split([3, 0, 4])[rank]
    scores, found = ops.knn(own, train.split([20, 2, 8])[rank].T.contiguous(), labels.split([20, 2, 8])[rank][None], 6)
    want = (own @ train.T).topk(6)
    assert_close(scores, want.values)
    assert torch.equal(found, labels[want.indices])


def conv3d(sizes):
    whole = leaves(
        torch.randn(2, sum(sizes), 4, 5, 6), torch.randn(3, sum(sizes), 3, 3, 3), torch.randn(3), dtype=torch.float64
    )
    own = leaves(whole[0].split(sizes, 1)[rank], whole[1].split(sizes, 1)[rank], whole[2])
    y, want = ops.conv3d(*own, 1, 1), functional.conv3d(*whole, 1, 1)
    y.square().sum().backward()
    want.square().sum().backward()
    assert_close(y, want)
    assert_close(own[2].grad, whole[2].grad)
    for i in (0, 1):
        assert_close(own[i].grad, whole[i].grad.split(sizes, 1)[rank])


def disco(axis):
    psi = torch.randn(2, 7, 7, 8) * (torch.rand(2, 7, 7, 8) < 0.2)
    whole = leaves(torch.randn(1, 2, 7, 8), torch.randn(3, 2, 2), dtype=torch.float64)
    turned = torch.stack([whole[0].roll(-column, 3) for column in range(8)])
    want = torch.einsum("pbchw,kthw,ock->botp", turned, psi.double(), whole[1])
    own = leaves(whole[0].split(3, axis)[rank], whole[1])
    own_psi = (psi.split(3, 2)[rank] if axis == 2 else psi).flatten(2).to_sparse()
    y = ops.disco_conv(own[0], own_psi, own[1], 1, 8, 8, dist.group.WORLD if axis == 3 else None)
    y.square().sum().backward()
    want.square().sum().backward()
    assert_close(y, want.split(3, axis)[rank])
    assert_close(own[0].grad, whole[0].grad.split(3, axis)[rank])
    assert_close(total(own[1].grad), whole[1].grad)


def decoder():
    z, folder = torch.randn(1, 4, 2, 4, 3), CASES / "checkpoint-hunyuan/vae"
    shared, alone = ops.Decoder.from_pretrained(folder, dist.group.WORLD), ops.Decoder.from_pretrained(folder)
    assert_close(shared.decode(z).sample, alone.decode(z).sample)


def one_ranks_mistakes():
    rows = torch.ones(2, 3)
    for bad, words in (
        (rows[0], "needs 2 axes"),
        (rows.to("meta"), "on meta"),
        (rows * torch.nan, "text"),
        (rows.T, "shape"),
    ):
        with pytest.raises(ValueError, match=words):
            ops.siglip_loss(rows, bad if rank == 1 else rows, 1.0)


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
one_ranks_mistakes()
# The first rank's shape stays while the others' change, and later it alone forgets its plans.
for sizes, weights in (
    ([4, 4, 4], [2.0] * 3),
    ([4, 4, 4], [1.0, 0, -3]),
    ([4, 0, 9], [1.0] * 3),
    ([4, 4, 4], [1.0] * 3),
):
    siglip(sizes, weights)
ops.limit_plans(0 if rank == 0 else 8)
siglip([4, 4, 4], [1.0] * 3)
siglip([3, 3, 2], [1.0, 2, 3], torch.compile(ops.siglip_loss, fullgraph=True, backend="aot_eager"))
knn()
for sizes in ([2, 1, 3], [2, 1, 3], [2, 3, 1]):
    conv3d(sizes)
disco(2)
disco(3)
decoder()
dist.destroy_process_group()
