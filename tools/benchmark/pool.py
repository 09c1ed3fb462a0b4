"""The processes in which peers run."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from queue import SimpleQueue

from benchmark.case import BenchError
from benchmark.peers import worker
from benchmark.peers.worker import Job, Outcome
from benchmark.process import CORES

MOST_WORKERS = 16
"""Each holds some of the GPU's memory."""
LONGEST_FIRST = ["disco_conv", "tiled_decode", "siglip_loss", "conv3d", "knn"]
"""To set up. torch-harmonics builds its filters on the host."""


def new_process() -> ProcessPoolExecutor:
    os.environ["OMP_NUM_THREADS"] = str(CORES)
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def race_in(process: ProcessPoolExecutor, job: Job) -> list[Outcome]:
    try:
        return process.submit(worker.race, job).result()
    except (BrokenProcessPool, ImportError, OSError) as error:
        return [Outcome(peer, excuse=str(error)) for peer in job.peers]


def race_apart(job: Job) -> list[Outcome]:
    """Gives each peer a fresh process, as the thread pools of a host's libraries disturb each other."""
    outcomes = []
    for peer in job.peers:
        with new_process() as process:
            outcomes += race_in(process, replace(job, peers=[peer]))
    return outcomes


class GpuPool:
    """Starting PyTorch and compiling take far longer than the timed runs, so they are done side by side."""

    def __init__(self, jobs: int) -> None:
        self.processes = [new_process() for _ in range(min(jobs, CORES, MOST_WORKERS))]
        self.starts = [process.submit(worker.start_gpu) for process in self.processes]
        self.homes: dict[str, ProcessPoolExecutor] = {}

    def wait_for_start(self) -> str:
        """Returns the GPU's name."""
        errors = [start.exception() for start in self.starts]
        if error := next(filter(None, errors), None):
            raise BenchError(str(error))
        return self.starts[0].result()

    def set_up(self, jobs: list[Job]) -> None:
        idle: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()
        for process in self.processes:
            idle.put(process)

        def set_up_one(job: Job) -> None:
            process = self.homes[job.case.name] = idle.get()
            try:
                process.submit(worker.set_up, job).result()
            except BrokenProcessPool:
                process = self.replace_broken(process)
            finally:
                idle.put(process)

        with ThreadPoolExecutor(len(self.processes)) as threads:
            list(threads.map(set_up_one, sorted(jobs, key=lambda job: LONGEST_FIRST.index(job.case.step["op"]))))

    def replace_broken(self, broken: ProcessPoolExecutor) -> ProcessPoolExecutor:
        """So that a peer that crashes takes no later case with it."""
        fresh = self.processes[self.processes.index(broken)] = new_process()
        fresh.submit(worker.start_gpu).exception()
        return fresh

    def race(self, job: Job) -> list[Outcome]:
        return race_in(self.homes.get(job.case.name, self.processes[0]), job)

    def close(self) -> None:
        with ThreadPoolExecutor(len(self.processes)) as threads:
            list(threads.map(ProcessPoolExecutor.shutdown, self.processes))
