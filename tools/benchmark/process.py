"""Runs the processes that are timed."""

import os
import subprocess

from benchmark.case import BenchError

CORES = len(os.sched_getaffinity(0))


def call(command: list[str], environment: dict[str, str]) -> str:
    """Returns what the command printed."""
    try:
        done = subprocess.run(
            command, env=os.environ | environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise BenchError(f"exit {done.returncode}: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout
