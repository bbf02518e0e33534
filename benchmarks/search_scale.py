"""A simulated sweep of many trials on many workers: the workers' utilization, and the controller's decision latency.

The clock includes the controller's CPU time, and runs to the end of the last promotion. Epochs take 30 to 90 s.
"""

import argparse
import math
import random

import numpy as np
from replay import Epoch, Replay

PARAM_NAMES = [f"x{index}" for index in range(8)]
EPOCH_COUNT = 27
WARMUP_FRACTION = 0.9
"""Decision latency is measured once this fraction of the trials has been created."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--objectives", type=int, default=1)
    arguments = parser.parse_args()
    rng = random.Random(0)
    optima = [[0.3 + 0.4 * index] * len(PARAM_NAMES) for index in range(arguments.objectives)]

    def start_trial(params: dict[str, float]) -> Epoch:
        asymptotes = [math.dist(params.values(), optimum) for optimum in optima]
        seconds = rng.uniform(30, 90)
        return lambda epoch: ([asymptote + 1 / epoch + rng.gauss(0, 0.05) for asymptote in asymptotes], False, seconds)

    replay = Replay(PARAM_NAMES, arguments.objectives, start_trial, trials=arguments.trials, epochs=EPOCH_COUNT)
    warmup_decision_count = 0
    for _ in replay.iterate_epochs(arguments.workers, charges_decisions=True):
        if len(replay.sweep.trials) <= WARMUP_FRACTION * arguments.trials:
            warmup_decision_count = len(replay.backend.decision_seconds)
    backend = replay.backend
    total_epochs = sum(trial.epoch for trial in replay.sweep.trials)
    utilization = backend.busy_seconds / (arguments.workers * backend.clock_seconds)
    decision_milliseconds = 1000 * np.array(backend.decision_seconds[warmup_decision_count:])
    median, percentile_99, maximum = np.percentile(decision_milliseconds, (50, 99, 100))
    print(f"{arguments.trials} trials, {total_epochs} epochs, {arguments.workers} workers")
    print(f"  fraction of linear speed-up  {utilization:.1%}")
    print(
        f"  decision latency after {WARMUP_FRACTION:.0%} of the trials: "
        f"median {median:.1f} ms, 99th percentile {percentile_99:.1f} ms, maximum {maximum:.1f} ms"
    )


if __name__ == "__main__":
    main()
