"""How many epochs sweepyard's default search needs to match the stock tuners, on recorded learning curves.

Quality is the best validation loss at any epoch so far, or with two objectives the hypervolume of all losses so far.
The speed-up is a peer's budget divided by the epochs after which sweepyard's mean quality equals the peer's mean at
that budget. Budgets are 5, 10 and 20 full trainings. Syne Tune needs the `peers` extra, and takes about 20 s a run.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import statistics
from collections.abc import Iterator
from pathlib import Path

import moocore
import numpy as np
from curves import BudgetExhaustedError, CurveTable, TunerRun, count_objectives, read_table
from peers import PEERS, run_peer
from replay import Epoch, Replay

from sweepyard.search.state.ranking import rank_trials

_MAX_BUDGET_FACTOR = 2
"""Sweepyard's runs stop at this multiple of the largest budget. A peer not matched by then counts as matched there."""
_TRAINING_COUNTS = {1: (5, 10, 20), 2: (10, 20, 40)}
"""The budgets in full trainings, by the number of objectives."""
_TOLERANCE = 1e-12
_PLOT_COLUMN_COUNT = 4

type QualityCurves = dict[str, np.ndarray]
"""The mean quality after each epoch, by tuner."""


def compute_quality(table: CurveTable, observed_losses: np.ndarray) -> np.ndarray:
    """Return the quality after each epoch of `observed_losses`. Lower is better."""
    if observed_losses.shape[1] == 1:
        return np.minimum.accumulate(observed_losses[:, 0])
    all_losses = table.losses.reshape(-1, 2)
    ideal_point = all_losses.min(0)
    nadir_point = np.maximum(all_losses[moocore.is_nondominated(all_losses)].max(0), np.median(all_losses, 0))
    points = (observed_losses - ideal_point) / (nadir_point - ideal_point)
    return -np.array([moocore.hypervolume(points[: index + 1], ref=[1.1, 1.1]) for index in range(len(points))])


def start_replay(run: TunerRun, **settings: object) -> tuple[Replay, Iterator[object]]:
    """Return a sweep with `settings` on the table of `run`, and the iterator that advances it by one epoch."""
    table = run.table

    def start_trial(params: dict[str, float]) -> Epoch:
        config_index = run.start_trial(params)
        return lambda epoch: (*run.run_epoch(config_index, epoch), float(table.seconds[config_index, epoch - 1]))

    replay = Replay(table.param_names, table.objective_count, start_trial, epochs=table.epoch_count, **settings)
    return replay, replay.iterate_epochs()


def find_warm_start_params(source_table: CurveTable, seed: int) -> list[dict]:
    """Return the points that `warm_start` would take from a short sweep of `source_table`."""
    replay, epochs = start_replay(TunerRun(source_table, 5 * source_table.epoch_count), seed=seed + 10**6)
    with contextlib.suppress(BudgetExhaustedError):
        list(epochs)
    return [row.trial.params for row in rank_trials([replay.sweep])[:5]]


def compute_sweepyard_curve(
    table: CurveTable,
    arguments: argparse.Namespace,
    max_epochs: int,
    target_quality: float,
    source_table: CurveTable | None,
) -> np.ndarray:
    """Return sweepyard's mean quality over the seeds, until it reaches `target_quality` or `max_epochs`."""
    runs = [TunerRun(table, max_epochs) for _ in range(arguments.seeds)]
    epoch_iterators = []
    for seed, run in enumerate(runs):
        points = find_warm_start_params(source_table, seed) if source_table else []
        _, epochs = start_replay(
            run, seed=seed, points=points, searcher=arguments.searcher, scheduler=arguments.scheduler
        )
        epoch_iterators.append(epochs)
    for epoch_count in range(2 * table.epoch_count, max_epochs + 1, 2 * table.epoch_count):
        for run, epochs in zip(runs, epoch_iterators, strict=True):
            with contextlib.suppress(BudgetExhaustedError, StopIteration):
                while len(run.observed_losses) < epoch_count:
                    next(epochs)
        curve = np.mean([compute_quality(table, run.get_history()[:epoch_count]) for run in runs], 0)
        if curve[-1] <= target_quality:
            break
    return curve


def count_epochs_to_reach(curve: np.ndarray, target_quality: float) -> int:
    """Return the epochs after which `curve` reaches `target_quality`, or its length if it never does."""
    has_reached = curve <= target_quality + _TOLERANCE
    return int(np.argmax(has_reached)) + 1 if has_reached[-1] else len(curve)


def compare_tuners(
    table: CurveTable, arguments: argparse.Namespace, source_table: CurveTable | None
) -> tuple[dict[str, list[float]], QualityCurves]:
    """Return the speed-up over each peer at each budget, and the curves of all tuners."""
    budgets = [table.epoch_count * count for count in _TRAINING_COUNTS[arguments.objectives]]
    peer_curves = {}
    for peer in arguments.peers:
        seed_count = arguments.seeds
        if peer == "syne_tune" and arguments.syne_seeds:
            seed_count = min(seed_count, arguments.syne_seeds)
        histories = (run_peer(peer, table, seed, budgets[-1], arguments.cache) for seed in range(seed_count))
        peer_curves[peer] = np.mean([compute_quality(table, history) for history in histories], 0)
    target_quality = min(curve[-1] for curve in peer_curves.values())
    max_epochs = _MAX_BUDGET_FACTOR * budgets[-1]
    sweepyard_curve = compute_sweepyard_curve(table, arguments, max_epochs, target_quality, source_table)
    speedups = {
        peer: [budget / count_epochs_to_reach(sweepyard_curve, curve[budget - 1]) for budget in budgets]
        for peer, curve in peer_curves.items()
    }
    return speedups, {"sweepyard": sweepyard_curve} | peer_curves


def plot_curves(curves_by_task: dict[str, QualityCurves], path: Path) -> None:
    """Write a figure with one panel for each task to `path`."""
    from matplotlib.figure import Figure

    row_count = math.ceil(len(curves_by_task) / _PLOT_COLUMN_COUNT)
    figure = Figure((11, 0.6 + 2.7 * row_count), layout="constrained")
    for index, (task, curves) in enumerate(curves_by_task.items(), 1):
        axes = figure.add_subplot(row_count, _PLOT_COLUMN_COUNT, index, xlabel="epochs")
        axes.set_title(task, fontsize=8)
        for tuner, curve in curves.items():
            axes.plot(np.arange(1, len(curve) + 1), curve, label=tuner, linewidth=2.2 if tuner == "sweepyard" else 1)
        min_loss = min(map(min, curves.values()))
        max_loss = max(curve[len(curve) // 12] for curve in curves.values())
        axes.set_ylim(min_loss - (max_loss - min_loss) / 20, max_loss)
    figure.supylabel("mean best loss", fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path)


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=Path, required=True, metavar="DIR")
    parser.add_argument("--json", action="store_true", help="end with a line of JSON")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--syne-seeds", type=int, help="a smaller number of seeds for Syne Tune")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--objectives", type=int, choices=(1, 2), default=1)
    parser.add_argument("--priors", action="store_true", help="warm-start each task from a sweep of the previous task")
    parser.add_argument("--searcher", default="forest")
    parser.add_argument("--scheduler", default="promote")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="a directory in which to cache the peers' runs")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    return parser


def main() -> None:
    parser = create_parser()
    arguments = parser.parse_args()
    if arguments.objectives == 2:
        arguments.peers = ["optuna_hyperband", "random"]
    if "syne_tune" in arguments.peers and not importlib.util.find_spec("syne_tune"):
        print("Syne Tune is not installed, and is skipped.")
        arguments.peers.remove("syne_tune")
    tables = [
        read_table(path, arguments.objectives)
        for path in sorted(arguments.curves.glob("*.parquet"))
        if count_objectives(path) >= arguments.objectives
    ]
    if not tables:
        parser.error(f"--curves {arguments.curves} contains no table with {arguments.objectives} objectives")

    speedups_by_task = {}
    curves_by_task = {}
    print(f"{'speed-up at each budget':<40}" + "".join(f"{peer:>20}" for peer in arguments.peers))
    for index, table in enumerate(tables):
        speedups, curves = compare_tuners(table, arguments, tables[index - 1] if arguments.priors else None)
        speedups_by_task[table.name] = speedups
        curves_by_task[table.name] = curves
        cells = (" ".join(f"{value:5.1f}" for value in values) for values in speedups.values())
        print(f"{table.name:<40}" + "".join(f"{cell:>20}" for cell in cells), flush=True)
    medians = {}
    worst_task_medians = {}
    for peer in arguments.peers:
        task_speedups = [speedups[peer] for speedups in speedups_by_task.values()]
        medians[peer] = statistics.median(value for values in task_speedups for value in values)
        worst_task_medians[peer] = min(map(statistics.median, task_speedups))
    for label, row in (("median", medians), ("worst task", worst_task_medians)):
        print(f"{label:<40}" + "".join(f"{value:>20.2f}" for value in row.values()))
    if arguments.plot:
        plot_curves(curves_by_task, arguments.plot)
    if arguments.json:
        summary = {
            "median_speedup": medians,
            "worst_task": worst_task_medians,
            "tasks": speedups_by_task,
            "seeds": arguments.seeds,
        }
        print(json.dumps(summary))


if __name__ == "__main__":
    main()
