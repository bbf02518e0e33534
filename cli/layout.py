"""Tables and styled text on standard output. All strings go through `create_text`, so none is parsed as markup."""

import os
import sys
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from sweepyard.analysis.rendering.table_formats import TABLE_RENDERERS
from sweepyard.analysis.rendering.tables import Column, Table

from .terminal import replace_control_characters

_REDIRECTED_OUTPUT_WIDTH = 10_000
"""Output to a file or a pipe is not wrapped."""
_COLUMN_SPACING = 2


def create_text(text: str, style: str = "") -> Text:
    """Return `text` as a renderable, without markup or control characters."""
    return Text(replace_control_characters(text), style)


def create_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numeric_headings: Collection[str] = ()
) -> RichTable:
    """Return a table in which `numeric_headings` are right-aligned and the first column is never wrapped."""
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for heading in headings:
        is_numeric = heading in numeric_headings
        table.add_column(create_text(heading), justify="right" if is_numeric else "left", overflow="fold")
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*map(create_text, row))
    return table


def print_renderables(*renderables: RenderableType) -> None:
    """Print each of `renderables`, followed by a newline."""
    console = _create_console()
    for renderable in renderables:
        console.print(create_text(renderable) if isinstance(renderable, str) else renderable)


def print_tables(tables: Sequence[Table], output_format: str) -> None:
    """Print `tables` in `output_format`, which is `table` for the terminal or a key of `TABLE_RENDERERS`."""
    if output_format != "table":
        print(TABLE_RENDERERS[output_format](tables))
        return
    for table in tables:
        print_renderables(create_text(table.title, "bold"))
        for columns in _split_columns(table.columns, _create_console().width):
            headings = [column.heading for column in columns]
            numeric_headings = [column.heading for column in columns if column.is_numeric]
            rows = zip(*(column.cells for column in columns), strict=True)
            print_renderables(create_table(headings, rows, numeric_headings), "")
        print_renderables(create_text(table.caption, "dim"))


def _create_console() -> Console:
    width = None if sys.stdout.isatty() else _REDIRECTED_OUTPUT_WIDTH
    # Rich's own support for NO_COLOR keeps the bold and dim styles.
    return Console(width=width, highlight=False, color_system=None if os.environ.get("NO_COLOR") else "auto")


def _split_columns(columns: list[Column], max_width: int) -> list[list[Column]]:
    """Split `columns` into groups that fit `max_width`, so no value is truncated. Each repeats the first column."""
    groups: list[list[Column]] = [[]]
    for column in columns:
        group_width = sum(map(_measure_column_width, [*groups[-1], column]))
        if group_width > max_width and len(groups[-1]) > 1:
            groups.append([columns[0]])
        groups[-1].append(column)
    return groups


def _measure_column_width(column: Column) -> int:
    return max(map(len, [column.heading, *column.cells])) + _COLUMN_SPACING
