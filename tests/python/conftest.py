import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "tests/conformance/cases"


def run(*command, **options):
    """Returns what it printed."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python(code, **environment):
    return run(sys.executable, "-c", code, env=os.environ | environment)


def torchrun(ranks, *command):
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"
    return run(*launcher, "--nproc-per-node", ranks, *command, env=os.environ | {"OMP_NUM_THREADS": "1"})


def assert_close(got, want, bound=2e-5):
    """In the relative L2 norm, for arrays or tensors."""
    got, want = (each.detach().double().numpy() if hasattr(each, "detach") else each for each in (got, want))
    assert got.shape == want.shape
    assert ((got - want) ** 2).sum() <= bound**2 * (want**2).sum()


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
