"""The figures of the report. Each plots a bounded number of trials, which bounds the size of the page."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sweepyard.analysis.results.metric_history import MetricHistory
from sweepyard.search.state.objective_key import to_loss
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.ranking import RankedTrial, compute_row_pareto_mask, rank_trials
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import Range, Space

from .formatting import format_count, format_value, mark_reference

HIGHLIGHTED_TRIAL_COUNT = 3
MAX_SAMPLED_TRIAL_COUNT = 150
MAX_POINTS_PER_CURVE = 300
MAX_LOSS_METRIC_COUNT = 4
MAX_PARETO_LABEL_COUNT = 12
MAX_VECTOR_POINT_COUNT = 500
"""A scatter plot with more points is rasterized."""
MAX_IMPORTANCE_COUNT = 12
MIN_RELIABLE_TRIAL_COUNT = 30
"""Importances from fewer trials get a caveat in their caption."""
MAX_PARALLEL_AXIS_COUNT = 10
MAX_CHOICE_TICK_COUNT = 8

_RC_PARAMS = {
    "text.parse_math": False,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": "cycler(color=['#0072B2', '#D55E00', '#009E73', '#CC79A7', '#E69F00'])",
    "font.size": 10,
    "legend.fontsize": 8.5,
    "legend.framealpha": 0.7,
    "legend.edgecolor": "none",
    "svg.fonttype": "none",
    "svg.hashsalt": "sweepyard",
    "pdf.fonttype": 42,
}
_LIGHT_GRAY = "#b4b8bf"
_MEDIUM_GRAY = "#8a8f98"
_DARK_GRAY = "#555"
_DEFAULT_WIDTH_INCHES = 5.2
_HEIGHT_INCHES = 3.5


@dataclass(frozen=True)
class ReportFigure:
    name: str
    """The part of its file name that follows the name of the sweep."""
    title: str
    caption: str
    figure: Figure

    @property
    def is_wide(self) -> bool:
        """Whether it spans all columns of the page."""
        return self.figure.get_figwidth() > _DEFAULT_WIDTH_INCHES

    def to_bytes(self, file_format: str) -> bytes:
        """Return the figure as a file in `file_format`: `png`, `pdf` or `svg`."""
        buffer = io.BytesIO()
        with _apply_style():
            self.figure.savefig(buffer, format=file_format, dpi=200 if file_format == "png" else 130)
        return buffer.getvalue()


def draw_figures(sweep: SweepState) -> list[ReportFigure]:
    """Return the figures that apply to `sweep`. There are none until it has a validation result."""
    plan = sweep.plan
    rows = [row for row in rank_trials([sweep]) if row.result]
    if not rows:
        return []
    loss_metrics = _select_loss_metrics(plan, rows[0])
    history = MetricHistory.read(sweep, [*plan.scored_metrics, *loss_metrics])
    sampled_indices = np.unique(np.linspace(0, len(rows) - 1, MAX_SAMPLED_TRIAL_COUNT).astype(int))
    sampled_rows = [rows[index] for index in sampled_indices]
    highlighted_rows = [
        row for index, row in enumerate(rows) if index < HIGHLIGHTED_TRIAL_COUNT or row.trial.is_reference
    ]
    with _apply_style():
        figures = [
            *(
                _draw_learning_curves(metric, history, highlighted_rows, sampled_rows, len(rows))
                for metric in [*plan.objectives, *loss_metrics]
            ),
            _draw_optimization_history(plan, history),
            _draw_pareto_front(plan, rows),
            _draw_importances(sweep, history),
            _draw_parallel_coordinates(plan, sampled_rows),
        ]
    return [figure for figure in figures if figure]


def _select_loss_metrics(plan: Plan, row: RankedTrial) -> list[str]:
    assert row.result is not None
    names = [name for name in row.result.metrics if name.endswith(("loss", "error")) and name not in plan.objectives]
    return sorted(names, key=lambda name: name not in ("train_loss", "val_loss"))[:MAX_LOSS_METRIC_COUNT]


def _draw_learning_curves(
    metric: str,
    history: MetricHistory,
    highlighted_rows: list[RankedTrial],
    sampled_rows: list[RankedTrial],
    trial_count: int,
) -> ReportFigure:
    figure, axes = _create_axes("epoch", _shorten_label(metric, 40))
    curves = [
        curve[:: math.ceil(len(curve) / MAX_POINTS_PER_CURVE) or 1]
        for curve in history.get_curves(metric, [row.trial.number for row in sampled_rows])
    ]
    axes.add_collection(LineCollection([curve for curve in curves if len(curve)], colors=_LIGHT_GRAY, linewidths=0.7))
    stop_points = [
        curve[-1]
        for curve, row in zip(curves, sampled_rows, strict=True)
        if len(curve) and row.trial.status is not Status.FINISHED
    ]
    if stop_points:
        axes.plot(*np.transpose(stop_points), "x", color=_DARK_GRAY, markersize=4, label="stopped early")
    highlighted_curves = history.get_curves(metric, [row.trial.number for row in highlighted_rows])
    for row, curve in zip(highlighted_rows, highlighted_curves, strict=True):
        style = {"color": "black", "linestyle": "--"} if row.trial.is_reference else {}
        label = mark_reference(row.trial.label, row.trial.is_reference)
        axes.plot(*curve.T, marker="." if len(curve) < 15 else "", label=label, **style)  # type: ignore[arg-type]
    values = np.concatenate([curve[:, 1] for curve in curves])
    if len(values) and values.min() > 0 and values.max() > 100 * values.min():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params("y", which="minor", labelleft=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    subject = format_count(len(sampled_rows), "trial")
    if trial_count > len(sampled_rows):
        subject += f" of {trial_count:,}"
    return ReportFigure(f"curves-{metric}", f"{metric} by epoch", f"{subject}, with the leaders in colour.", figure)


def _draw_optimization_history(plan: Plan, history: MetricHistory) -> ReportFigure | None:
    rule = plan.ranking_rule
    violations, losses = rule.get_sort_key(rule.compute_key(history.metrics), plan.objective)
    best_losses = np.minimum.accumulate(np.where(np.isfinite(losses) & (violations == 0), losses, np.inf))
    if not np.isfinite(best_losses[-1]):
        return None
    improvement_indices = np.flatnonzero(best_losses < np.r_[np.inf, best_losses[:-1]])
    indices = np.r_[improvement_indices, len(best_losses) - 1]
    unit_seconds, unit_name = (60, "minutes") if history.cumulative_seconds[-1] > 300 else (1, "seconds")
    figure, axes = _create_axes(f"{unit_name} of all workers", f"best {_shorten_label(plan.objective, 35)}")
    best_scores = to_loss(best_losses[indices], plan.objectives[plan.objective])  # `to_loss` is its own inverse.
    axes.step(history.cumulative_seconds[indices] / unit_seconds, best_scores, where="post")
    axes.set_xlim(left=0)
    subject = "The best validation score"
    if plan.constraints:
        subject += f" among results with {' and '.join(plan.constraints)}"
    return ReportFigure("best-so-far", "Best so far", f"{subject}, against compute.", figure)


def _draw_pareto_front(plan: Plan, rows: list[RankedTrial]) -> ReportFigure | None:
    rows = [row for row in rows if row.trial.status is not Status.DIVERGED]
    if len(plan.objectives) < 2 or not rows:
        return None
    y_metric, x_metric = list(plan.objectives)[:2]
    points = np.array([[row.get_metric(x_metric), row.get_metric(y_metric)] for row in rows], float)
    is_optimal = np.array(compute_row_pareto_mask(rows))
    is_finished = np.array([row.trial.status is Status.FINISHED for row in rows])
    x_label, y_label = (f"{_shorten_label(name, 30)} ({plan.objectives[name]})" for name in (x_metric, y_metric))
    figure, axes = _create_axes(x_label, y_label)
    is_rasterized = len(rows) > MAX_VECTOR_POINT_COUNT
    for mask, marker, label in ((is_finished, "o", "finished"), (~is_finished, "x", "stopped early")):
        if mask.any():
            axes.plot(*points[mask].T, marker, color=_MEDIUM_GRAY, markersize=4, label=label, rasterized=is_rasterized)
    front_points = points[is_optimal]
    axes.plot(*front_points[front_points[:, 0].argsort()].T, "o-", fillstyle="none", markersize=8, label="Pareto set")
    for index in np.flatnonzero(is_optimal)[:MAX_PARETO_LABEL_COUNT]:
        axes.annotate(str(rows[index].trial.number), points[index], (5, 5), textcoords="offset points", fontsize=8)
    for constraint in plan.ranking_rule.constraints:
        if constraint.name == x_metric:
            axes.axvline(constraint.value, color=_DARK_GRAY, linestyle=":")
        elif constraint.name == y_metric:
            axes.axhline(constraint.value, color=_DARK_GRAY, linestyle=":")
    axes.margins(0.08)
    axes.legend()
    return ReportFigure("pareto", "Pareto front", f"Each trial at its best epoch for {y_metric}.", figure)


def _draw_importances(sweep: SweepState, history: MetricHistory) -> ReportFigure | None:
    if len(sweep.plan.space) < 2:
        return None
    from sweepyard.analysis.results.importances import compute_importances  # scikit-learn is slow to import.

    importances = compute_importances(sweep, history)
    if importances is None:
        return None
    fractions = importances.fractions
    names = sorted(fractions, key=fractions.__getitem__)[-MAX_IMPORTANCE_COUNT:]
    figure, axes = _create_axes("share of the effect", "", margins=(0.36, 0.15, 0.97, 0.96))
    labels = [_shorten_label(name, 22) for name in names]
    axes.barh(range(len(names)), [fractions[name] for name in names], tick_label=labels)
    caption = f"On {sweep.plan.objective} at epoch {importances.epoch}, from {importances.trial_count:,} trials."
    if importances.trial_count < MIN_RELIABLE_TRIAL_COUNT:
        caption += " So few give a rough guide at best."
    return ReportFigure("importances", "Option importances", caption, figure)


def _draw_parallel_coordinates(plan: Plan, sampled_rows: list[RankedTrial]) -> ReportFigure | None:
    space = plan.search_space
    # The best trial comes last, so that its line is drawn on top.
    rows = [row for row in reversed(sampled_rows) if row.has_rank(plan.objective) and row.trial.params in space]
    if len(rows) < 2 or not plan.space:
        return None
    names = list(space.dimensions)[:MAX_PARALLEL_AXIS_COUNT]
    scores = np.array([row.get_metric(plan.objective) for row in rows], float)
    encoded_params = np.array([space.encode_params(row.trial.params)[:MAX_PARALLEL_AXIS_COUNT] for row in rows])
    normalized_scores = (scores - scores.min()) / (np.ptp(scores) or 1)
    points = np.c_[encoded_params, normalized_scores]
    figure, axes = _create_axes("", "", width=10.6, margins=(0.02, 0.17, 0.98, 0.96))
    lines = [np.c_[np.arange(len(point)), point][np.isfinite(point)] for point in points]
    colors = matplotlib.colormaps["viridis_r"](np.linspace(0.05, 1, len(rows)))
    axes.add_collection(LineCollection(lines, colors=colors, linewidths=[1] * (len(rows) - 1) + [2.5], alpha=0.75))
    for axis_index, name in enumerate(names):
        _draw_parallel_axis(axes, axis_index, _list_dimension_ticks(space, name))
    _draw_parallel_axis(axes, len(names), [(0.0, f"{scores.min():.4g}"), (1.0, f"{scores.max():.4g}")])
    labels = []
    for name in [*names, plan.objective]:
        label = _shorten_label(name, 24)
        needs_line_break = len(name) > 12 and len(names) > 5
        labels.append(label.replace("_", "_\n", 1) if needs_line_break else label)
    axes.set(xlim=(-0.45, len(names) + 0.55), ylim=(-0.04, 1.04), yticks=[])
    axes.set_xticks(range(len(labels)), labels, fontsize=9)
    axes.spines[:].set_visible(False)
    caption = "A line for each trial; the darker, the better its rank. It skips an option that does not apply."
    return ReportFigure("parallel", "Parallel coordinates", caption, figure)


def _list_dimension_ticks(space: Space, name: str) -> list[tuple[float, str]]:
    """Return the unit coordinate and the label of each tick on the axis of the dimension `name`."""
    domain = space.dimensions[name].domain
    if isinstance(domain, Range):
        values = [domain.decode_unit_value(unit_value) for unit_value in (0, 0.5, 1)]
    else:
        values = list(domain.values[:MAX_CHOICE_TICK_COUNT])
    return [(domain.encode_unit_value(value), _shorten_label(format_value(value), 14)) for value in values]


def _draw_parallel_axis(axes: Axes, axis_index: int, ticks: list[tuple[float, str]]) -> None:
    axes.axvline(axis_index, color=_DARK_GRAY, linewidth=0.8)
    background = {"fc": "white", "ec": "none", "alpha": 0.75, "pad": 1}
    for position, label in ticks:
        axes.text(axis_index + 0.02, position, label, fontsize=8, va="center", bbox=background)


@contextlib.contextmanager
def _apply_style() -> Iterator[None]:
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        yield


def _create_axes(
    x_label: str,
    y_label: str,
    *,
    width: float = _DEFAULT_WIDTH_INCHES,
    margins: tuple[float, float, float, float] = (0.15, 0.15, 0.97, 0.96),
) -> tuple[Figure, Axes]:
    """`margins` holds the left, bottom, right and top edges of the axes, as fractions of the figure."""
    figure = Figure((width, _HEIGHT_INCHES))
    figure.subplots_adjust(*margins)
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def _shorten_label(text: str, max_length: int) -> str:
    """Replace unprintable characters with `?`, and the middle of a text longer than `max_length` with `~`."""
    text = "".join(character if character.isprintable() else "?" for character in text)
    if len(text) <= max_length:
        return text
    half_length = max_length // 2
    return f"{text[:half_length]}~{text[1 - half_length :]}"
