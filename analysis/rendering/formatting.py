"""Formatting values for display."""

import json
from collections.abc import Sequence
from typing import Any

from sweepyard.search.state.plan import Plan


def format_value(value: Any) -> str:
    """Format the value of an option, with floats rounded to 4 significant digits."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return f"[{', '.join(map(format_value, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def format_metric(value: float | None) -> str:
    """Format the value of a metric, or return `-` for None."""
    if value is None:
        return "-"
    if 100 <= abs(value) < 10**9 and value % 1 == 0:
        return f"{value:.0f}"
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 100 else f"{value:.4g}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or the plural, such as `1,200 trials`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_duration(seconds: float) -> str:
    """Format a duration in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_trial_numbers(numbers: Sequence[int], max_count: int) -> str:
    """Format the first `max_count` of `numbers`, followed by an ellipsis if there are more."""
    text = ", ".join(map(str, numbers[:max_count]))
    return f"{text}, ..." if len(numbers) > max_count else text


def format_method_and_data(plan: Plan) -> str:
    """Format the method of `plan`, followed by its data set if it has one."""
    return f"{plan.title} on {plan.data_label}" if plan.data["fingerprint"] else plan.title


def mark_reference(label: str, is_reference: bool) -> str:
    """Return the `label` of a trial, followed by `(ref)` if it is the reference trial."""
    return f"{label} (ref)" if is_reference else label
