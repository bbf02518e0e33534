"""Rendering tables as JSON, CSV, Markdown and LaTeX. Text is escaped, so it is never a formula, markup or a command."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sweepyard.search.state.frames import flatten_row

from .tables import Table

_EMPTY_CSV_HEADINGS = ["rank", "trial", "status", "epoch"]
_SPREADSHEET_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]|[\t\r]")
_MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*\[\]<>|&~$]|^#|(?<![^\W_])_|_(?![^\W_])")
"""An underscore inside a word, as in a metric name, is not Markdown syntax."""

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"}
)
_LATEX_ACCENTS = frozenset("\u0300\u0301\u0302\u0303\u0308\u030a\u0327")
_LATEX_EXTRA_CHARACTERS = "±ßøØæÆ"
_LATIN_EXTENDED_A_END = 0x180


def render_json(tables: Sequence[Table]) -> str:
    """Render the records of all `tables` as one JSON array."""
    return json.dumps([record for table in tables for record in table.records], indent=2)


def render_csv(tables: Sequence[Table]) -> str:
    """Render the flattened records of all `tables` as one CSV document."""
    records = [flatten_row(record) for table in tables for record in table.records]
    headings = list(dict.fromkeys(name for record in records for name in record)) or _EMPTY_CSV_HEADINGS
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_escape_csv_value, headings))
    writer.writerows([_escape_csv_value(record.get(name)) for name in headings] for record in records)
    return buffer.getvalue().removesuffix("\n")


def render_markdown(tables: Sequence[Table]) -> str:
    """Render each table as a Markdown pipe table, followed by its title and caption."""
    blocks = []
    for table in tables:
        lines = [
            _join_markdown_cells(map(escape_markdown, table.headings)),
            _join_markdown_cells("---:" if column.is_numeric else "---" for column in table.columns),
            *(_join_markdown_cells(map(escape_markdown, row)) for row in table.rows),
        ]
        blocks.append("\n".join(lines))
        blocks.append(escape_markdown(f"{table.title}. {table.caption}"))
    return "\n\n".join(blocks)


def render_latex(tables: Sequence[Table]) -> str:
    """Render each table as a booktabs `table` environment."""
    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        caption = _escape_latex(f"{table.title}. {table.caption}")
        alignment = "".join("r" if column.is_numeric else "l" for column in table.columns)
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            _render_latex_row(table.headings),
            r"\midrule",
            *map(_render_latex_row, table.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines)


TABLE_RENDERERS: dict[str, Callable[[Sequence[Table]], str]] = {
    "json": render_json,
    "csv": render_csv,
    "md": render_markdown,
    "latex": render_latex,
}


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown syntax escaped."""
    return _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))


def _join_markdown_cells(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escape_csv_value(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    if isinstance(value, str) and _SPREADSHEET_FORMULA_PATTERN.match(value):
        return f"'{value}"
    return value


def _render_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_escape_latex, cells)) + r" \\"


def _escape_latex(text: str) -> str:
    """A character without a glyph is a fatal error in pdfLaTeX, so it is written as its code point."""
    characters = [
        character if _has_latex_glyph(character) else f"(U+{ord(character):04X})"
        for character in unicodedata.normalize("NFC", " ".join(text.split()))
    ]
    return "".join(characters).translate(_LATEX_ESCAPES)


def _has_latex_glyph(character: str) -> bool:
    if character in _LATEX_EXTRA_CHARACTERS:
        return True
    base_character, *accents = list(unicodedata.normalize("NFD", character))
    has_ascii_base = base_character.isascii() and base_character.isprintable()
    return has_ascii_base and _LATEX_ACCENTS.issuperset(accents) and ord(character) < _LATIN_EXTENDED_A_END
