"""The throughput of several small trials on one GPU, against that of one alone. Without a GPU they use cores."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from speed import WORK, build, call
from stages import DEVICE
from timing import machine, race


def work(pools: list[ProcessPoolExecutor], calls: int) -> None:
    for future in [pool.submit(call) for pool in pools for _ in range(calls)]:
        future.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="?", choices=WORK, default="pni-step")
    parser.add_argument("--trials", type=int, nargs="+", default=[2, 4, 8] if DEVICE.type == "cuda" else [2])
    parser.add_argument("--calls", type=int, default=10, help="for each trial in each round")
    given = parser.parse_args()
    pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(max(given.trials))]
    for future in [pool.submit(build, given.work, "auto", 1) for pool in pools]:
        future.result()
    sides = {str(count): partial(work, pools[:count], given.calls) for count in (1, *given.trials)}
    seconds = race(sides, 3, torch.device("cpu"))
    print(f"{machine(DEVICE)}; one trial takes {seconds['1'] / given.calls * 1000:.1f} ms a call of {given.work}")
    for count in given.trials:
        print(f"  {count} trials get {count * seconds['1'] / seconds[str(count)]:.2f}x the throughput of one")


if __name__ == "__main__":
    main()
