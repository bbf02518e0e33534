"""Reading and writing YAML: sweep files, space files and the values of `key=value` arguments."""

import datetime
import io
import sys
from pathlib import Path
from typing import Any, override

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from .errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 100_000


def read_mapping(path: Path) -> dict[str, Any]:
    """Read a YAML file whose top level is a mapping. Raises `InputError` otherwise."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    document = parse_yaml(content, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines of the form 'key: value', such as 'method: pni'")
    return document


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML 1.2, in which `1e-3` is a number and a repeated key is an error.

    Args:
        text: The document.
        source: Its file name or another description, for error messages.

    Returns:
        A JSON value.

    Raises:
        InputError: `text` is malformed, or exceeds `MAX_BYTES`, `MAX_DEPTH` or `MAX_VALUES`.
    """
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES // 1024} KiB")
    try:
        _check_depth(text, source)
        document = YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {error.problem}") from None
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{source} is not readable as YAML in UTF-8: {' '.join(str(error).split())}") from None
    return _convert_to_json_types(document, source)


def format_yaml_value(value: Any) -> str:
    """Return the JSON value `value` as one line of YAML in flow style."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _SingleLineRepresenter
    yaml.default_flow_style = True
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = sys.maxsize
    stream = io.StringIO()
    yaml.dump({"key": value}, stream)  # A top-level scalar would get an end-of-document marker.
    return stream.getvalue().strip().removeprefix("{key: ").removesuffix("}")


class _SingleLineRepresenter(SafeRepresenter):
    @override
    def ignore_aliases(self, data: Any) -> bool:
        return True

    @override
    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> ScalarNode:
        """Only the double-quoted style escapes line breaks."""
        return super().represent_scalar(tag, value, style if value.isprintable() else '"', anchor)


def _check_depth(text: str | bytes, source: str) -> None:
    """Check the nesting on parser events, since the loader is recursive."""
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, CollectionStartEvent):
            depth += 1
        elif isinstance(event, CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise InputError(f"{source} is nested deeper than the limit of {MAX_DEPTH} levels")


def _convert_to_json_types(document: Any, source: str) -> Any:
    """Copy `document` into JSON types, counting values so that aliases cannot expand without bound."""
    value_count = 0

    def copy_value(value: Any, depth: int) -> Any:
        nonlocal value_count
        value_count += 1
        if value_count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"{source} expands past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(value, dict):
            return {str(key): copy_value(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [copy_value(item, depth + 1) for item in value]
        if isinstance(value, datetime.date):
            return value.isoformat()
        if value is None or isinstance(value, str | int | float):
            return value
        raise InputError(f"{source}: {value!r} is not a number, string, list or mapping")

    return copy_value(document, 0)
