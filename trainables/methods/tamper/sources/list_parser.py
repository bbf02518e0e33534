"""Parsing `train_filter.txt` and `test_filter.txt`: a file name, then one or more groups `x1 y1 x2 y2 label`."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

from sweepyard.spaces.errors import InputError, normalize_name
from sweepyard.trainables.data.image_io import SUFFIXES
from sweepyard.trainables.methods.tamper.labels import AUTHENTIC, TAMPERED
from sweepyard.trainables.storage.atomic import read_text

MAX_MEBIBYTES = 256
_MAX_LINE_LENGTH = 32_000
_MAX_TITLE_LINES = 50
_LABELS = {"tamper": TAMPERED, "tampered": TAMPERED, "authentic": AUTHENTIC}
_FORMAT_HINT = "expected 'file x1 y1 x2 y2 label', where the label is tamper or authentic"
_IMAGE_SUFFIX_PATTERN = "(?i)(" + "|".join(map(re.escape, SUFFIXES)) + r")[\"']?(?=[\s,;|]|$)"
_FOUR_NUMBERS_PATTERN = r"(?:(?<![\s,;|\"'])[\s,;|\"']+-?\d[\d.eE+-]*){4}"
_COLUMN_ALIASES = [
    ("file", "filename", "image", "imagename", "path", "name"),
    ("x1", "xmin", "left"),
    ("y1", "ymin", "top"),
    ("x2", "xmax", "right"),
    ("y2", "ymax", "bottom"),
    ("label", "class"),
]
_SIZE_COLUMN_NAMES = ("w", "h", "width", "height")


@dataclass(frozen=True)
class ListRow:
    """One box of a list, with its corners in pixels."""

    location: str
    """The list's path and the line number, for error messages."""
    name: str
    corners: tuple[float, ...]
    label: int


@dataclass(frozen=True)
class _Header:
    """A line that names all six columns, in any order and possibly among other columns."""

    separator: str
    column_indices: list[int]

    def select_cells(self, location: str, line: str) -> list[str]:
        cells = _split_cells(line, self.separator)
        if len(cells) <= max(self.column_indices):
            raise InputError(
                f"{location} has {len(cells)} values, but the header requires {max(self.column_indices) + 1}"
            )
        return [cells[column_index] for column_index in self.column_indices]


def read_rows(path: Path) -> list[ListRow]:
    """Return the boxes of the list at `path`.

    Raises:
        InputError: The list is empty, or a line is malformed or ambiguous.
    """
    rows: list[ListRow] = []
    header = None
    for line_number, line in enumerate(read_text(path, MAX_MEBIBYTES).splitlines(), 1):
        location = f"{path}, line {line_number}"
        if len(line) > _MAX_LINE_LENGTH:
            raise InputError(f"{location} is longer than the limit of {_MAX_LINE_LENGTH:,} characters")
        if not line.strip(" \t,;|\"'") or (line.lstrip().startswith("#") and not _parse_header(line)):
            continue
        if (suffix_match := re.search(_IMAGE_SUFFIX_PATTERN, line)) and header:
            name, *fields = header.select_cells(location, line)
            rows += _parse_boxes(location, name, fields)
        elif suffix_match:
            rows += _parse_boxes(
                location, line[: suffix_match.end()].strip(" \t\"'"), _split_fields(line[suffix_match.end() :])
            )
        elif parsed_header := _parse_header(line):
            has_default_layout = (
                parsed_header.column_indices == [*range(6)] and len(_split_cells(line, parsed_header.separator)) == 6
            )
            header = None if has_default_layout else parsed_header
        elif rows or line_number > _MAX_TITLE_LINES or re.search(_FOUR_NUMBERS_PATTERN, line):
            raise InputError(f"{location} does not start with the name of an image: {_FORMAT_HINT}")
        else:
            _check_title(location, line)
    if not rows:
        raise InputError(f"{path} lists no image: {_FORMAT_HINT}")
    return rows


def _split_cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _split_fields(text: str) -> list[str]:
    """Split the text after a file name. A comma is a decimal separator unless the text starts with one."""
    fields = _split_cells(text, ",") if text.lstrip(" ").startswith(",") else re.split(r"[\s;|]+", text)
    return [cleaned for field in fields if (cleaned := field.strip("\"'"))]


def _parse_header(line: str) -> _Header | None:
    separator = next((candidate for candidate in "\t;,|" if candidate in line), " ")
    words = [normalize_name(cell).replace(" ", "") for cell in _split_cells(line.lstrip("# "), separator)]
    column_indices = [next((words.index(name) for name in aliases if name in words), -1) for aliases in _COLUMN_ALIASES]
    return None if -1 in column_indices else _Header(separator, column_indices)


def _check_title(location: str, line: str) -> None:
    """Accept a line before the data as a title, unless it names coordinates in another order or format."""
    words = [normalize_name(word) for word in re.split(r"[\s,;|\"']+", line)]
    coordinate_order = [
        index for word in words for index, aliases in enumerate(_COLUMN_ALIASES[1:5]) if word in aliases
    ]
    has_other_order = len(coordinate_order) >= 4 and coordinate_order[:4] != [0, 1, 2, 3]
    has_size_columns = sum(word in _SIZE_COLUMN_NAMES for word in words) >= 2
    if has_other_order or has_size_columns:
        raise InputError(f"{location} names other columns: {_FORMAT_HINT}")


def _parse_boxes(location: str, name: str, fields: list[str]) -> list[ListRow]:
    if not fields or len(fields) % 5:
        raise InputError(f"{location} has {len(fields)} values after the file name: {_FORMAT_HINT}")
    rows = []
    for start in range(0, len(fields), 5):
        *coordinate_texts, label = fields[start : start + 5]
        if normalize_name(label) not in _LABELS:
            raise InputError(f"{location}: the label {label!r} is neither tamper nor authentic")
        _reject_thousands_separators(location, coordinate_texts)
        left, top, right, bottom = corners = tuple(_parse_coordinate(location, text) for text in coordinate_texts)
        if right <= left or bottom <= top:
            raise InputError(
                f"{location}: the box {' '.join(coordinate_texts)} is inverted or empty; expected x1 < x2 and y1 < y2"
            )
        rows.append(ListRow(location, name, corners, _LABELS[normalize_name(label)]))
    return rows


def _reject_thousands_separators(location: str, coordinate_texts: list[str]) -> None:
    separators = ",." if any("," in text for text in coordinate_texts) else ","
    for text in coordinate_texts:
        if re.fullmatch(rf"[1-9][{separators}]\d{{3}}", text):
            raise InputError(
                f"{location}: {text} could be {text[0]}{text[2:]} or {text[0]}.{text[2:]}0; write it as one of those"
            )


def _parse_coordinate(location: str, text: str) -> float:
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{location}: the coordinate {text!r} is not a number")
    return value
