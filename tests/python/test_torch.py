import itertools
import runpy

import diffusers
import pytest
import torch
import torch_harmonics
from conftest import CASES, ROOT, assert_close, python, torchrun
from torch.nn import functional

import shardops.torch as ops
from shardops import _core


def assert_alike(ours, theirs, x, bound=2e-5):
    """With the same weights: the results, and all gradients."""
    ours.load_state_dict(theirs.state_dict())
    results = []
    for module in (ours, theirs):
        leaf = x.detach().requires_grad_()
        y = module(leaf)
        torch.manual_seed(1)
        results.append([y, *torch.autograd.grad(y, [leaf, *module.parameters()], torch.randn(y.shape).to(y))])
    for got, want in zip(*results, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, bound)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": (0, 1, 2)},
        {"kernel_size": (1, 3, 2), "stride": (1, 2, 3), "dilation": 2, "groups": 2, "bias": False},
        {"kernel_size": (2, 3, 4), "padding": "same"},
        {"kernel_size": 3, "padding": "valid", "dtype": torch.float64},
        *(
            {"kernel_size": 3, "padding": (1, 2, 0), "padding_mode": mode}
            for mode in ("replicate", "reflect", "circular")
        ),
    ],
)
def test_conv3d_is_pytorchs(options):
    x = torch.randn(2, 4, 5, 6, 14, dtype=options.get("dtype"))[..., ::2]
    for given in (x, x[0], x.contiguous(memory_format=torch.channels_last_3d)):
        assert_alike(ops.Conv3d(4, 6, **options), torch.nn.Conv3d(4, 6, **options), given)


@pytest.mark.parametrize("basis", ["piecewise linear", "harmonic", "zernike", "fourier-bessel"])
@pytest.mark.parametrize("name", ["DiscreteContinuousConvS2", "DiscreteContinuousConvTransposeS2"])
def test_disco_layers_are_torch_harmonics(name, basis):
    grids = [(17, 32), (8, 16)][:: -1 if "Transpose" in name else 1]
    arguments = 4, 6, *grids, 3 if basis == "zernike" else (3, 3), basis
    layers = []
    for home in (ops, torch_harmonics):
        torch.manual_seed(2)
        layers.append(getattr(home, name)(*arguments, groups=2, grid_out="legendre-gauss"))
    assert_close(layers[0].weight, layers[1].weight)
    assert_alike(*layers, torch.randn(2, 4, *grids[0]), 1e-4)


def test_layers_of_one_shape_and_weights_changed_in_place_are_told_apart():
    x, layers = torch.randn(1, 2, 3, 3, 3), [ops.Conv3d(2, 2, 3), ops.Conv3d(2, 2, 3)]
    for layer in layers * 2:
        for parameter in layer.parameters():
            assert_close(layer(x), functional.conv3d(x, layer.weight, layer.bias))
            parameter.data.add_(1)


def test_a_psi_changed_in_place_is_noticed():
    x, weight, psi = torch.randn(1, 1, 2, 4), torch.ones(1, 1, 1), torch.zeros(1, 2, 8)
    for first, second in ((1, 2), (2, 1)):
        psi[0, 0, 0], psi[0, 1, 4] = first, second
        assert_close(ops.disco_conv(x, psi, weight, 1, 4, 4), x * torch.tensor([[first], [second]]))


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.disco = ops.Conv3d(3, 2, 3, padding=1), ops.DiscreteContinuousConvS2(2, 2, (5, 8), (5, 8), 3)
        self.scale = torch.nn.Parameter(torch.tensor([0.1]))

    def forward(self, x):
        rows = self.disco(self.conv(x).mean(2)).flatten(1)
        scores, _ = ops.knn(rows, rows.T, torch.arange(len(rows)), 1)
        video = ops.tiled_decode(x, 2, 4, 4, 0.25, 0, 2, 2)
        return ops.siglip_loss(rows, rows.flip(0), self.scale, -1.0) + (scores.mean() + video.float().mean()) / 100


def test_compile_traces_every_operator_without_a_break():
    eager, traced = Everything(), Everything()
    traced.compile(fullgraph=True, backend="aot_eager")
    for batch in (2, 3, 4):
        assert_alike(traced, eager, torch.randn(batch, 3, 2, 5, 8))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_lowers_the_convolutions_and_keeps_the_loss_and_the_gradients(dtype):
    model, x = Everything(), torch.randn(3, 3, 2, 5, 8)
    want = torch.autograd.grad(model(x), model.conv.weight)[0]
    with torch.autocast("cpu", dtype):
        loss = model(x)
        assert (model.conv(x).dtype, loss.dtype) == (dtype, torch.float32)
    got = torch.autograd.grad(loss, model.conv.weight)[0]
    assert got.dtype == torch.float32
    assert_close(got, want, 3e-2)


@pytest.mark.parametrize("case", ["checkpoint-hunyuan", "checkpoint-wan", "checkpoint-image"])
def test_the_decoder_is_diffusers(case):
    ours = ops.Decoder.from_pretrained(CASES / case, subfolder="vae")
    theirs = getattr(diffusers, ours.config._class_name).from_config(vars(ours.config))
    theirs.load_state_dict(
        diffusers.models.modeling_utils.load_state_dict(str(next(CASES.glob(f"{case}/vae/*.safetensors")))),
        strict=False,
    )
    for side in (3, 2):
        z = torch.randn(1, 4, *([] if "image" in case else [2]), side, 4)
        assert_close(ours.decode(z, return_dict=False)[0], theirs.decode(z).sample, 1e-4)
    ours.enable_tiling((4, 2, 2), 0.5)
    assert not torch.allclose(ours.decode(z).sample, theirs.decode(z).sample)
    assert ours.decode(z.bfloat16()).sample.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ops.siglip_loss(x.to("meta"), x, 1), "is on meta, but this build of shardops takes cpu"),
        (lambda x: ops.siglip_loss(x, x.double(), 1), "text_features holds torch.float64"),
        (lambda x: ops.siglip_loss(x, x, x), "one number"),
        (lambda x: ops.knn(x, x, torch.arange(4), 5), "k is 5"),
        (lambda x: ops.knn(x, x, torch.arange(3), 1), "labels"),
        (lambda x: ops.conv3d(x, x), "needs 5 axes"),
        (lambda x: ops.Conv3d(2, 1, 1)(x[None, None, None]), "channels"),
        (lambda x: ops.Conv3d(1, 1, 5)(x[None, None, None]), "kernel"),
        (lambda x: ops.DiscreteContinuousConvS2(1, 1, (5, 8), (5, 8), 3)(x[None, None]), r"grid is \[5, 8\]"),
        (lambda x: ops.DiscreteContinuousConvS2(1, 1, (5, 8), (5, 8), 3, "wavy"), "basis = 'wavy'"),
        (lambda x: ops.tiled_decode(x[None, None, None].long(), 1, 1, 1, 0, 0, 1, 1), "holds torch.int64"),
        (lambda x: ops.Decoder.from_pretrained(CASES), "config.json"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call(torch.ones(4, 4))


def test_the_plans_of_changing_shapes_stay_bounded():
    ops.limit_plans(0)
    before = _core.held_bytes()
    ops.limit_plans(8)
    held = []
    for rows, features in itertools.product(range(1, 41), range(1, 26)):
        ops.siglip_loss(torch.ones(rows, features), torch.ones(rows, features), 1.0)
        held.append(_core.held_bytes() - before)
    ops.limit_plans(0)
    assert _core.held_bytes() == before
    ops.limit_plans()
    ops.siglip_loss(torch.ones(40, 25), torch.ones(40, 25), 1.0)
    assert 0 < max(held) <= 8 * (_core.held_bytes() - before)


@pytest.mark.parametrize(
    "imports",
    ["torch, shardops.torch", "shardops; shardops.knn(queries=[[1]], train=[[1]], k=1); import shardops.torch, torch"],
)
def test_it_follows_torchs_threads_and_leaves_them_alone(imports):
    code = f"""
import os, {imports}
x, layer = torch.randn(1, 16, 8, 24, 24), shardops.torch.Conv3d(16, 16, 3)
want = torch.conv3d(x, layer.weight, layer.bias)
for count in (1, 5, 2):
    torch.set_num_threads(count)
    with torch.no_grad():
        y = layer(x)
    assert torch.get_num_threads() == count and torch.allclose(y, want, atol=1e-4)
    assert len(os.listdir("/proc/self/task")) >= count
print("ok")
"""
    assert python(code, OMP_NUM_THREADS="2") == "ok\n"


def test_ranks_joined_by_gloo():
    torchrun(3, ROOT / "tests/python/ranks.py")


def test_the_winds_example_trains_as_with_torch_harmonics():
    example = runpy.run_path(str(ROOT / "docs/example/train_winds.py"))
    winds = example["read_winds"](ROOT / "inputs/data/winds.h5")
    ours, theirs = example["make_network"](ops), example["make_network"](torch_harmonics)
    ours.load_state_dict(theirs.state_dict())
    got, want = (list(example["losses"](network, winds, 8)) for network in (ours, theirs))
    assert got == pytest.approx(want, rel=1e-4) and got[-1] < 0.8 * got[0]


def test_the_siglip_example_trains_alike_on_one_rank_and_two():
    def losses(ranks):
        lines = torchrun(ranks, ROOT / "docs/example/train_siglip.py", ROOT / "inputs/data/digits.h5").splitlines()
        return [float(line.split()[-1]) for line in lines]

    one, two = losses(1), losses(2)
    assert two[:10] == pytest.approx(one[:10], rel=1e-3) and two[-1] < 0.7 * two[0]
