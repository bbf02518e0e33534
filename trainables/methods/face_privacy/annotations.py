"""Parsing of identity and attribute annotations: CelebA's two files, or a spreadsheet export."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sweepyard.spaces import domains
from sweepyard.spaces.errors import InputError, match_name, normalize_name
from sweepyard.trainables.data.image_io import SUFFIXES, fold_name
from sweepyard.trainables.storage.atomic import read_text

MAX_MEBIBYTES = 256
_MAX_LINE_LENGTH = 32_000
_MAX_TITLE_LINE_COUNT = 50
_INVALID_VALUE = 2
_BOOLEAN_WORDS = dict.fromkeys(("true", "yes", "y"), 1) | dict.fromkeys(("false", "no", "n"), 0)
_CANONICAL_VALUES = {"1": 1, "0": 0, "-1": 255}
"""The unsigned byte of each spelling that needs no parsing."""
_IDENTITY_COLUMN_NAMES = ("identity", "id", "person", "celebid", "label")

type _KeyPredicate = Callable[[str], bool]
type _Rows = Iterator[tuple[int, list[str]]]
"""The line number and the cells of each row."""


def is_image_name(name: str) -> bool:
    """Return whether `name` has the suffix of a supported image format."""
    return name.lower().endswith(SUFFIXES)


def normalize_key(name: str) -> str:
    """Return the lookup key of a file or person `name`, which ignores letter case and the kind of path separator."""
    return fold_name(name.replace("\N{NO-BREAK SPACE}", " ").replace("\\", "/").removeprefix("./"))


def normalize_identity(text: str) -> str:
    """Undo a spreadsheet's number formatting: 2880.0, 02880, 2,880 and 2.88E+03 all give 2880. Names are unchanged."""
    normalized_text = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"[1-9]\d{0,2}([ ,.']\d{3})+", normalized_text, re.ASCII):
        return re.sub(r"\D", "", normalized_text)
    if re.fullmatch(r"\d{1,15}([.,]0+)?|\d[.,]\d+[eE]\+\d{1,2}", normalized_text, re.ASCII):
        return f"{float(normalized_text.replace(',', '.')):.0f}"
    return text


@dataclass(frozen=True)
class AttributeTable:
    """The contents of the attribute file at `path`."""

    path: Path
    names: list[str]
    rows: dict[str, int]
    """The index into `values` and `line_numbers`, by the `normalize_key` of an image or a person."""
    values: np.ndarray
    line_numbers: list[int]

    def select_columns(self, requested_names: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Return a boolean column for each of `requested_names`. Other columns may contain anything.

        Raises:
            InputError: If a name is unknown or repeated, or its column is not binary.
        """
        normalized_names = [normalize_name(name) for name in self.names]
        columns = {}
        for requested_name in requested_names:
            name = match_name(f"attribute in {self.path}:", requested_name.replace(" ", "_"), self.names)
            if name in columns or normalized_names.count(normalize_name(name)) > 1:
                raise InputError(f"the attribute {name} is named twice, in faces.attributes or in {self.path}")
            column = self.values[:, self.names.index(name)]
            invalid_rows = np.flatnonzero(column == _INVALID_VALUE)
            if len(invalid_rows):
                line_number = self.line_numbers[invalid_rows[0]]
                raise InputError(f"{self.path}, line {line_number}: {name} should be 1 or -1, or yes or no")
            if {-1, 0} <= set(np.unique(column).tolist()):
                raise InputError(f"{self.path}: {name} has both 0 and -1, so the negative value is ambiguous")
            columns[name] = column == 1
        return columns


def read_attributes(path: Path, is_key: _KeyPredicate = is_image_name) -> AttributeTable:
    """Read a table with a header, in which `is_key` recognizes the cell that names a row's image or person.

    Raises:
        InputError: If a row is malformed or contradicts an earlier one. The message has the line number.
    """
    header, key_index, table_rows = _parse_table(path, is_key)
    if len(header) > 1 and _CANONICAL_VALUES.keys() & set(header):  # This is a data row with a misspelled key.
        raise _create_unknown_key_error(str(path), " ".join(header))
    rows: dict[str, int] = {}
    row_values: list[bytes] = []
    line_numbers: list[int] = []
    for line_number, cells in table_rows:
        location = f"{path}, line {line_number}"
        if len(header) == len(cells) - 1:  # CelebA has no name for the column of file names.
            header = [*header[:key_index], "", *header[key_index:]]
        if len(header) != len(cells):
            raise InputError(f"{location} has {len(cells)} values, but the header has {len(header)} names")
        values = bytes([_CANONICAL_VALUES[cell] if cell in _CANONICAL_VALUES else _parse_value(cell) for cell in cells])
        row = rows.setdefault(normalize_key(cells[key_index]), len(row_values))
        if row == len(row_values):
            row_values.append(values)
            line_numbers.append(line_number)
        elif row_values[row] != values:
            raise InputError(f"{location}: line {line_numbers[row]} gives {cells[key_index]} other attributes")
    column_indices = [index for index, name in enumerate(header) if name and index != key_index]
    names = [header[index].replace(" ", "_") for index in column_indices]
    array = np.frombuffer(b"".join(row_values), np.int8).reshape(len(row_values), -1)[:, column_indices]
    return AttributeTable(path, names, rows, array, line_numbers)


def read_identities(path: Path) -> dict[str, str]:
    """Return the person in each image, by the `normalize_key` of its file name.

    Raises:
        InputError: If a row is malformed or contradicts an earlier one. The message has the line number.
    """
    header, key_index, table_rows = _parse_table(path, is_image_name)
    identity_indices = [
        index
        for index, name in enumerate(header)
        if normalize_name(name) in _IDENTITY_COLUMN_NAMES and index != key_index
    ]
    people: dict[str, str] = {}
    for line_number, cells in table_rows:
        location = f"{path}, line {line_number}"
        if len(cells) == 2:
            person = normalize_identity(cells[1 - key_index])
        elif len(identity_indices) == 1 and len(cells) == len(header):
            person = normalize_identity(cells[identity_indices[0]])
        else:
            raise InputError(f"{location} should be a file name and an identity, such as '000001.jpg 2880'")
        if not person:
            raise InputError(f"{location} gives {cells[key_index]} no identity")
        if people.setdefault(normalize_key(cells[key_index]), person) != person:
            raise InputError(f"{location}: an earlier line gives {cells[key_index]} another identity")
    return people


def _parse_value(text: str) -> int:
    """Return the unsigned byte of any spelling of 1, 0 or -1, or else `_INVALID_VALUE`."""
    value = domains.parse_number(unicodedata.normalize("NFKC", text).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    return int(value) & 255 if value in (1, 0, -1) else _BOOLEAN_WORDS.get(text.lower(), _INVALID_VALUE)


def _parse_table(path: Path, is_key: _KeyPredicate) -> tuple[list[str], int, _Rows]:
    """Return the header, the index of the key column, and the rows. Title lines and empty lines are skipped."""
    all_lines = enumerate(read_text(path, MAX_MEBIBYTES).splitlines(), 1)
    lines = [(line_number, line) for line_number, line in all_lines if line.strip(" \t,;|\"'\N{NO-BREAK SPACE}")]
    for line_number, line in lines:
        if len(line) > _MAX_LINE_LENGTH:
            raise InputError(f"{path}, line {line_number} is longer than the limit of {_MAX_LINE_LENGTH:,} characters")
    for start, (_, line) in enumerate(lines[:_MAX_TITLE_LINE_COUNT]):
        for separator in [character for character in "\t;,|" if character in line.strip()] + [" "]:
            cells = _split_cells(line, separator)
            key_indices = [index for index, cell in enumerate(cells) if is_key(cell)]
            # A line with only a file name is a row without its values, not a title.
            if key_indices and (len(cells) > 1 or (is_image_name(cells[0]) and not re.search(r"[\s,;|]", cells[0]))):
                header = _split_cells(lines[start - 1][1].lstrip("#"), separator) if start else []
                rows = _parse_rows(path, itertools.islice(lines, start, None), separator, key_indices[0], is_key)
                return header, key_indices[0], rows
    raise InputError(f"{path} has no row with an image name, such as '000001.jpg', and values")


def _parse_rows(
    path: Path, lines: Iterator[tuple[int, str]], separator: str, key_index: int, is_key: _KeyPredicate
) -> _Rows:
    for line_number, line in lines:
        cells = _split_cells(line, separator)
        if len(cells) > key_index and is_key(cells[key_index]):
            yield line_number, cells
        elif not line.lstrip().startswith("#"):
            raise _create_unknown_key_error(f"{path}, line {line_number}", line)


def _create_unknown_key_error(location: str, line: str) -> InputError:
    return InputError(f"{location}: {line.strip()[:60]!r} does not name an image or a known person")


def _split_cells(line: str, separator: str) -> list[str]:
    """Split `line`, and drop the trailing empty cells that a spreadsheet writes."""
    if separator == " ":
        line = " ".join(line.split())
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return cells
