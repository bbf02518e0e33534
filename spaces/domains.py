"""The sets of values that one option can be searched over. Bounds are always inclusive."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar

from .errors import InputError, match_name

Value = Any
"""Any JSON value."""

DOMAIN_KINDS = ("uniform", "loguniform", "integer", "loginteger", "choice", "grid")
_MAX_BOUND = 1e15


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, distributed uniformly or, with `log`, log-uniformly."""

    low: float
    high: float
    log: bool = False
    is_integer: bool = False

    def sample_value(self, rng: random.Random) -> Value:
        """Draw a value with `rng`."""
        if self.is_integer and not self.log:
            return rng.randint(int(self.low), int(self.high))
        return self.decode_unit_value(rng.random())

    def decode_unit_value(self, unit_value: float) -> Value:
        """Return the value at the coordinate `unit_value`, which is between 0 and 1."""
        low, high = self._scaled_bounds
        scaled_value = low + (high - low) * unit_value
        value = math.exp(scaled_value) if self.log else scaled_value
        return min(max(round(value) if self.is_integer else value, self.low), self.high)

    def encode_unit_value(self, value: Value) -> float:
        """Return the coordinate of `value`, between 0 and 1."""
        low, high = self._scaled_bounds
        scaled_value = math.log(value) if self.log else value
        return (scaled_value - low) / (high - low)

    @cached_property
    def _scaled_bounds(self) -> tuple[float, float]:
        """The bounds on the sampling scale. An integer covers the unit interval around it, as in Optuna."""
        margin = 0.5 if self.is_integer else 0.0
        scale = math.log if self.log else float
        return scale(self.low - margin), scale(self.high + margin)

    def __contains__(self, value: Value) -> bool:
        return is_number(value) and self.low <= value <= self.high and (not self.is_integer or value == int(value))

    def list_values(self) -> Sequence[Value] | None:
        """Return all values, or None if the range is continuous."""
        return range(int(self.low), int(self.high) + 1) if self.is_integer else None

    def get_boundary_values(self) -> Sequence[Value]:
        """Return the values to validate in order to validate the whole domain."""
        return (self.low, self.high)

    def to_declaration(self) -> dict[str, Any]:
        """Return the inverse of `parse_domain`."""
        kind = "integer" if self.is_integer else "uniform"
        return {f"log{kind}" if self.log else kind: [self.low, self.high]}


@dataclass(frozen=True)
class Choice:
    """A categorical domain, from which the searcher selects a value. Its methods are those of `Range`."""

    values: tuple[Value, ...]
    kind: ClassVar[str] = "choice"

    def sample_value(self, rng: random.Random) -> Value:
        return rng.choice(self.values)

    def decode_unit_value(self, unit_value: float) -> Value:
        return self.values[min(int(unit_value * len(self.values)), len(self.values) - 1)]

    def encode_unit_value(self, value: Value) -> float:
        return (self.values.index(value) + 0.5) / len(self.values)

    def __contains__(self, value: Value) -> bool:
        return value in self.values

    def list_values(self) -> Sequence[Value]:
        return self.values

    def get_boundary_values(self) -> Sequence[Value]:
        return self.values

    def to_declaration(self) -> dict[str, Any]:
        return {self.kind: list(self.values)}


class Grid(Choice):
    """A categorical domain whose values are enumerated, whichever searcher is used."""

    kind = "grid"


Domain = Range | Choice


def parse_domain(name: str, declaration: Mapping[str, Any]) -> Domain:
    """Parse a `declaration` such as `{loguniform: [0.01, 0.3]}`. Raises `InputError`, which names the option `name`."""
    if len(declaration) != 1:
        raise InputError(
            f"space.{name} needs exactly one of {', '.join(DOMAIN_KINDS)}; got {', '.join(declaration) or 'none'}"
        )
    ((raw_kind, values),) = declaration.items()
    kind = match_name(f"kind of range in space.{name}:", raw_kind, DOMAIN_KINDS)
    if not isinstance(values, list | tuple) or not values:
        raise InputError(f"space.{name}: {kind} takes a non-empty list in brackets, got {values!r}")
    for domain_class in (Choice, Grid):
        if kind == domain_class.kind:
            return domain_class(tuple(values))
    return _parse_range(name, kind, values)


def _parse_range(name: str, kind: str, values: Sequence[Value]) -> Range:
    bounds = [parse_number(value) for value in values]
    if len(bounds) != 2 or not all(map(is_number, bounds)):
        raise InputError(f"space.{name}: {kind} takes two numbers, [low, high]; got {list(values)}")
    low, high = bounds
    is_log = kind.startswith("log")
    is_integer = kind.endswith("integer")
    if not -_MAX_BOUND <= low < high <= _MAX_BOUND:
        raise InputError(f"space.{name}: {kind} needs low < high, both within ±{_MAX_BOUND:g}; got {bounds}")
    if is_log and low <= 0:
        raise InputError(f"space.{name}: {kind} needs positive bounds, got {bounds}")
    if is_integer and (low != int(low) or high != int(high)):
        raise InputError(f"space.{name}: {kind} needs integer bounds, got {bounds}")
    number_type = int if is_integer else float
    return Range(number_type(low), number_type(high), is_log, is_integer)


def is_number(value: Value) -> bool:
    """Return whether `value` is an int or a float, and not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def parse_number(value: Value) -> Value:
    """Convert a string such as `8/255` or `0.1` to a float. Return any other `value` unchanged."""
    if not isinstance(value, str):
        return value
    try:
        return float(Fraction(value.replace(" ", "")) if "/" in value else value)
    except (ValueError, ZeroDivisionError, OverflowError):
        return value
