"""Time `status`, `leaderboard` and `report` on a very large event log, and the fast commands on a small one.

Each command is timed as a whole process.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from sweepyard.search import eventlog
from sweepyard.search.eventlog.serialization import encode_line
from sweepyard.search.state.events import (
    DriverEnded,
    DriverStarted,
    EpochCompleted,
    Event,
    StatusChanged,
    TrialCreated,
)
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.status import Status

PARAM_NAMES = [f"x{index}" for index in range(6)]
CONCURRENCY = 4
EVENT_TIME = 1.8e9
REPEAT_COUNT = 3
COMMANDS = (
    "--help",
    "status small",
    "leaderboard small",
    "run pni trials=many",
    "run cama config.lr=x",
    "status large",
    "leaderboard large",
    "report large",
)


def write_sweep(
    sweep_directory: Path, trials: int, epochs: int, seed: int = 0, is_ragged: bool = False, **settings: object
) -> None:
    """Write a synthetic sweep with two objectives.

    Args:
        sweep_directory: The directory to create.
        trials: The number of trials.
        epochs: The maximum number of epochs of a trial.
        seed: The seed of the parameters and metrics.
        is_ragged: Whether trials are also pruned or diverge, skip validations and have tied scores.
        **settings: Other fields of the plan.
    """
    plan = Plan.create_without_method(
        {"score": "max", "cost": "min"},
        space={name: {"uniform": [0, 1]} for name in PARAM_NAMES},
        config=dict.fromkeys(PARAM_NAMES, 0.5),
        trials=trials,
        epochs=epochs,
        scheduler="none",
        **settings,
    )
    eventlog.create_sweep_directory(sweep_directory, plan, {})
    (sweep_directory / "events").mkdir()
    # `EventLogWriter` calls fsync after each event, which is too slow for a million of them.
    with (sweep_directory / "events" / "000001.jsonl").open("wb") as segment:
        for event in _generate_events(trials, epochs, random.Random(seed), is_ragged):
            event.time = EVENT_TIME
            segment.write(encode_line(event))


def _generate_events(trial_count: int, epoch_count: int, rng: random.Random, is_ragged: bool) -> Iterator[Event]:
    yield DriverStarted(CONCURRENCY)
    for first_number in range(0, trial_count, CONCURRENCY):
        numbers = range(first_number, min(first_number + CONCURRENCY, trial_count))
        running_params = {number: {name: rng.random() for name in PARAM_NAMES} for number in numbers}
        for number, params in running_params.items():
            yield TrialCreated(number, params)
            yield StatusChanged(number, Status.RUNNING, stage_keys={})
        for epoch in range(1, epoch_count + 1):
            for number, params in list(running_params.items()):
                status = Status.FINISHED if epoch == epoch_count else Status.RUNNING
                if is_ragged and rng.random() < 0.04:
                    status = rng.choice([Status.PRUNED, Status.DIVERGED])
                metrics = {"train_loss": 1 / epoch + params["x1"] * rng.random()}
                is_validated = not is_ragged or rng.random() < 0.7
                if is_validated:
                    digit_count = 1 if is_ragged else 17
                    metrics["score"] = round(params["x0"] - 1 / epoch + 0.2 * rng.random(), digit_count)
                    metrics["cost"] = round(params["x0"] * rng.uniform(0.5, 1), digit_count)
                yield EpochCompleted(number, status, epoch, metrics, round(rng.random(), 4), is_validated)
                if status is not Status.RUNNING:
                    del running_params[number]
    yield DriverEnded()


def measure_command(command_line: str, working_directory: Path) -> str:
    """Run `sweepyard` with `command_line`, and return a row with its minimum time, peak memory and exit code."""
    command = [str(Path(sys.executable).with_name("sweepyard")), *command_line.split()]
    seconds = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        process = subprocess.Popen(command, cwd=working_directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, wait_status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start_time)
    exit_code = os.waitstatus_to_exitcode(wait_status)
    return f"{command_line:<34}{min(seconds):6.2f} s {usage.ru_maxrss / 1024:6.0f} MB, exit {exit_code}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--epochs", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_sweep(directory / "small", 60, 20)
        write_sweep(directory / "large", arguments.trials, arguments.epochs)
        for command_line in COMMANDS:
            print(measure_command(command_line, directory), flush=True)
        print(f"the page has {(directory / 'large.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
