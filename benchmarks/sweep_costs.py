"""From a finished sweep's event log: the fraction of worker time spent in the method, and the time of a plain loop.

The loop trains all stages for every trial, and each trial to the last epoch, at sweepyard's speed in every stage.
"""

import argparse

from sweepyard.search import eventlog
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState


def print_costs(name: str, sweep: SweepState) -> None:
    """Print one line with the measured and the estimated times of `sweep`."""
    trials = [trial for trial in sweep.trials if trial.epoch]
    trained_stages = [stage for stage in sweep.stages.values() if stage.status is not Status.CACHED]
    method_seconds = sum(run.seconds for run in [*trials, *trained_stages])
    worker_seconds = sweep.wall_seconds * sweep.starts[0].concurrency
    loop_seconds = 0.0
    for trial in trials:
        loop_seconds += trial.seconds / trial.epoch * sweep.plan.epochs
        loop_seconds += sum(sweep.stages[key].seconds for key in trial.stages.values())
    print(
        f"{name}: {len(trials)} trials in {worker_seconds:.0f} s of workers, "
        f"{method_seconds / worker_seconds:.1%} of it in the method; "
        f"the loop takes {loop_seconds:.0f} s, {loop_seconds / worker_seconds:.1f}x as long"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    for name in parser.parse_args().names:
        print_costs(name, eventlog.read_sweep(eventlog.find_sweep_directory(name)))


if __name__ == "__main__":
    main()
