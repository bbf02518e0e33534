"""The format-independent model of a table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .formatting import format_value


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    is_numeric: bool = True
    """Numeric columns are right-aligned."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    """The first column identifies the rows."""
    caption: str
    records: list[dict[str, Any]] = field(default_factory=list)
    """The unformatted data, for JSON and CSV output."""

    @property
    def headings(self) -> list[str]:
        return [column.heading for column in self.columns]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


def build_boolean_column(heading: str, values: Iterable[bool]) -> Column:
    """Return a column of `yes` and `no`."""
    return Column(heading, ["yes" if value else "no" for value in values], is_numeric=False)


def build_option_columns(names: Sequence[str], configs: Sequence[Mapping[str, Any]]) -> list[Column]:
    """Return a column for each option in `names`, with a cell for each of `configs`."""
    return [
        Column(
            name,
            [format_value(config[name]) if name in config else "-" for config in configs],
            is_numeric=not any(isinstance(config.get(name), str) for config in configs),
        )
        for name in names
    ]


def qualify_headings(columns: list[Column], prefix: str, other_columns: list[Column]) -> list[Column]:
    """Return `columns`, with `prefix` before each heading that also occurs in `other_columns`."""
    other_headings = {column.heading for column in other_columns}
    return [
        replace(column, heading=prefix + column.heading) if column.heading in other_headings else column
        for column in columns
    ]
