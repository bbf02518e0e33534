"""Comparisons such as `psnr>=35`, for constraints and filters. They are parsed, never evaluated as code."""

import math
import operator
import re
from dataclasses import dataclass
from typing import Any

from .domains import is_number, parse_number
from .errors import InputError, normalize_name

_OPERATOR_FUNCTIONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_COMPARISON_PATTERN = re.compile(r"([^<>=!]+)(>=|<=|==|!=|=|>|<)([^<>=].*)")
_MIN_VIOLATION = 1e-12
"""Makes the violation of a strict inequality positive at its bound."""


@dataclass(frozen=True)
class Comparison:
    """A comparison of the metric or option `name` with the constant `value`."""

    name: str
    operator: str
    value: Any

    @classmethod
    def from_text(cls, text: str) -> "Comparison":
        """Parse `text`. Raises `InputError` if it is malformed, or is an inequality without a finite bound."""
        match = _COMPARISON_PATTERN.fullmatch(text.strip())
        if not match:
            raise InputError(f"expected a comparison such as 'psnr>=35', got {text!r}")
        name, symbol, value_text = (part.strip() for part in match.groups())
        value = parse_number(value_text.strip("'\""))
        comparison = cls(name, symbol.replace("==", "="), value)
        if comparison.is_inequality and not (isinstance(value, float) and math.isfinite(value)):
            raise InputError(f"{text!r}: {symbol} needs one number, got {value_text!r}")
        return comparison

    def __str__(self) -> str:
        return f"{self.name}{self.operator}{self._value_text}"

    @property
    def _value_text(self) -> str:
        return str(self.value).removesuffix(".0")

    @property
    def is_inequality(self) -> bool:
        return self.operator not in ("=", "!=")

    def is_satisfied_by(self, value: Any) -> bool:
        """Return whether `value` satisfies the comparison. Values other than numbers are compared as names."""
        compare = _OPERATOR_FUNCTIONS[self.operator]
        if is_number(value) and isinstance(self.value, float):
            return compare(value, self.value)
        if value is None or self.is_inequality:
            return False
        return compare(normalize_name(str(value)), normalize_name(self._value_text))

    def compute_violation(self, value: Any) -> Any:
        """Return 0 if `value` satisfies the comparison, else its relative distance to the bound. Takes arrays too."""
        is_violated = 1 - _OPERATOR_FUNCTIONS[self.operator](value, self.value)
        relative_distance = abs(value - self.value) / (abs(self.value) or 1)
        return is_violated * (relative_distance + _MIN_VIOLATION)
