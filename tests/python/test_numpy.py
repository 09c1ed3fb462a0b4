import inspect
import os
import sys
import threading
import time
import tomllib
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import CASES, ROOT, assert_close, python, run

import shardops
from shardops import _schemas

random = np.random.default_rng(0)


def step_of(case):
    """The keys of a conformance case, with arrays for its tensors, and the outputs that it expects."""

    def loaded(value):
        if isinstance(value, list):
            return [loaded(item) for item in value]
        if isinstance(value, dict):
            return {key: CASES / case / item if key == "checkpoint" else loaded(item) for key, item in value.items()}
        if not isinstance(value, str) or ":/" not in value:
            return value
        with h5py.File(CASES / case / value.split(":")[0]) as file:
            return file[value.split(":")[1]][()]

    deck = tomllib.loads((CASES / case / "deck.toml").read_text())
    keys = loaded(deck["step"][0]) | {"precision": deck.get("run", {}).get("precision", "float32")}
    with h5py.File(CASES / case / "expected.h5") as file:
        return keys, {name: dataset[()] for name, dataset in file[keys.pop("name", keys["op"])].items()}


def check_case(case, comm=None):
    keys, expected = step_of(case)
    keys.pop("ranks", None)
    outputs = getattr(shardops, keys.pop("op"))(**keys, comm=comm)
    assert expected
    for name, want in expected.items():
        assert_close(getattr(outputs, name), np.asarray(want), 1e-2 if case == "core-tiled" else 1e-4)


STEPS = [
    "siglip-gradients",
    "bfloat16-siglip",
    "knn-vote",
    "backward-disco-transpose",
    "disco-harmonic",
    "backward-conv3d-general-input-channels",
    "conv3d-float64",
    "core-tiled",
    "tiled-layers",
    "checkpoint-hunyuan-tiled",
    "checkpoint-wan",
]


@pytest.mark.parametrize("case", STEPS)
def test_functions_give_what_decks_do(case):
    check_case(case)


def test_an_mpi_communicator_gives_the_same_and_shares_errors():
    code = """
from mpi4py import MPI
from test_numpy import *
comm = MPI.COMM_WORLD
for case in STEPS:
    check_case(case, comm)
rows = np.ones((6, 2))
with pytest.raises(ValueError, match="real numbers"):
    shardops.knn(queries=rows, train="rows" if comm.rank == 1 else rows, k=1, comm=comm)
with pytest.raises(ValueError, match="whole arrays"):
    shardops.knn(queries=rows[comm.rank :], train=rows, k=1, comm=comm)
"""
    launcher = os.environ.get("MPIEXEC", "mpiexec"), "-n", 3, sys.executable, "-m", "mpi4py", "-c"
    run(*launcher, code, cwd=Path(__file__).parent, env=os.environ | {"OMP_NUM_THREADS": "1"})


def test_arrays_may_be_of_any_kind():
    train = random.integers(-9, 9, (40, 6))
    want = shardops.knn(queries=train[:5].astype("f4"), train=train.astype("f4"), k=np.int64(3), metric="L2")
    unaligned = np.frombuffer(b"." + train.astype("f4").tobytes(), "f4", offset=1).reshape(40, 6)
    kinds = train, train.tolist(), np.asfortranarray(train, ">f4"), train.astype("f2"), unaligned, np.ma.array(train)
    for kind in kinds:
        found = shardops.knn(queries=train[:5], train=kind, k=3, metric="l2")
        assert np.array_equal(found.ids, want.ids) and found.scores.dtype == np.float32
    assert shardops.knn(queries=train[:0] / 1, train=train, k=2).scores.dtype == np.float64


def test_contiguous_input_is_not_copied():
    x = np.ones((1, 4, 16, 128, 128), "f4")
    tracemalloc.start()
    y = shardops.conv3d(x=x, weight=np.ones((1, 4, 1, 1, 1)), stride=8).y
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10 and (y == 4).all()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"metrik": "l2"}, "the nearest is metric"),
        ({"k": None}, "needs the key k"),
        ({"k": 0.5}, "k = 0.5 is not allowed"),
        ({"k": {}}, "k cannot be a dict"),
        ({"train": np.ones(3)}, r"must be \[N, D\]"),
        ({"train": np.ones((3, 2), complex)}, "real numbers"),
        ({"train": np.ma.masked_equal(np.eye(3, 2), 1)}, "train.*row 0|row 0.*train"),
        ({"labels": [0, 1, 2.5]}, "whole numbers"),
        ({"comm": 3}, "mpi4py"),
    ],
)
def test_bad_input_is_named(change, words):
    with pytest.raises(ValueError, match=words):
        shardops.knn(**{"queries": np.ones((1, 2)), "train": np.ones((3, 2)), "k": 1} | change)


def test_a_decks_warnings_are_pythons():
    with pytest.warns(UserWarning, match="temperature has no effect"):
        shardops.knn(queries=[[1]], train=[[1]], k=1, temperature=1)


def test_other_threads_run_meanwhile_and_may_call():
    rows = random.standard_normal((6000, 512), "f4")
    results = []
    worker = threading.Thread(
        target=lambda: results.append(shardops.siglip_loss(image=rows, text=rows, logit_scale=1e-3))
    )
    alone, ticks = shardops.siglip_loss(image=rows, text=rows, logit_scale=1e-3), 0
    worker.start()
    while worker.is_alive():
        time.sleep(0.001)
        ticks += 1
    assert ticks > 10
    assert_close(results[0].loss, alone.loss)


@pytest.mark.parametrize(
    "call",
    [
        "siglip_loss(image=ones(400_000, 256), text=ones(400_000, 256), logit_scale=1e-3)",
        "knn(queries=noise(400_000, 256), train=noise(400_000, 256), k=1)",
        "conv3d(x=ones(16, 90, 160, 160), weight=ones(16, 16, 31, 31, 31))",
        "disco_conv(x=ones(256, 360, 720), weight=ones(256, 256, 5), kernel_shape=9, theta_cutoff=0.5)",
    ],
)
def test_ctrl_c_ends_a_call_of_minutes_and_the_next_one_works(call):
    code = f"""
import signal, numpy as np, shardops
ones = lambda *shape: np.ones(shape, "f4")
noise = lambda *shape: np.resize(np.random.rand(1_000_003).astype("f4"), shape)
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.alarm(2)
    shardops.{call}
except KeyboardInterrupt:
    print(shardops.conv3d(x=ones(2, 3, 3, 3), weight=ones(1, 2, 3, 3, 3)).y.item())
"""
    assert run("timeout", 60, sys.executable, "-c", code) == "54.0\n"


def test_signatures_docstrings_and_stubs_come_from_the_schemas():
    assert inspect.signature(shardops.knn).parameters["metric"].default == "inner_product"
    assert "neighbours for each query" in shardops.knn.__doc__
    assert Path(shardops.__file__).with_suffix(".pyi").read_text() == _schemas.stub() + "\n"


def test_importing_starts_neither_torch_nor_mpi():
    code = """
import ctypes, sys, shardops
shardops.knn(queries=[[1]], train=[[1]], k=1)
started = ctypes.c_int(7)
ctypes.CDLL(shardops._core.__file__).MPI_Initialized(ctypes.byref(started))
print(started.value, "torch" in sys.modules)
"""
    assert python(code) == "0 False\n"


def test_the_wheel_works_by_itself(tmp_path):
    (wheel,) = Path(os.environ["SHARDOPS_WHEELS"]).glob("*.whl")
    assert {"shardops/py.typed", "shardops/__init__.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
    options = {"cwd": tmp_path, "env": {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}}
    run(sys.executable, "-m", "venv", "fresh", **options)
    run("fresh/bin/pip", "install", "-q", wheel, **options)
    code = "import shardops; print(shardops.knn(queries=[[1]], train=[[1], [2]], k=1).ids)"
    assert run("fresh/bin/python", "-c", code, **options) == "[[1]]\n"
    assert "wrote" in run("fresh/bin/shardops", "run", ROOT / "inputs/knn_digits.toml", **options)
    for binary in (tmp_path / "fresh/bin/shardops", *tmp_path.glob("fresh/**/shardops/_core*.so")):
        needs = run("readelf", "-d", binary)
        assert str(ROOT) not in needs and "kokkos" not in needs.lower()
