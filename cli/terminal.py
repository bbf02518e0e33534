"""Unstyled terminal output: messages on standard error, and JSON and YAML documents on standard output."""

import contextlib
import io
import json
import re
import shlex
import sys
from typing import Any


def replace_control_characters(text: str) -> str:
    """Return `text` with `?` for each surrogate and each control character except tab and newline."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def print_status(text: str) -> None:
    """Print a progress or error message on standard error."""
    with contextlib.suppress(OSError):  # A closed terminal must not prevent cleanup.
        print(replace_control_characters(text), file=sys.stderr, flush=True)


def print_os_error(error: OSError) -> None:
    """Print `error` on standard error, without the credentials that a URL in it may contain."""
    from sweepyard.trainables.utils.redaction import redact_credentials

    print_status(f"sweepyard: {redact_credentials(str(error))}")


def format_command(*arguments: str) -> str:
    """Return the `sweepyard` command line with `arguments`, quoted for a shell."""
    return shlex.join(["sweepyard", *arguments])


def suggest_command(*arguments: str) -> None:
    """Print the `sweepyard` command that usually comes next, on standard error."""
    print_status(f"Next: {format_command(*arguments)}")


def print_json(value: Any) -> None:
    """Print `value` as indented JSON."""
    print(json.dumps(value, indent=2))


def print_yaml(value: Any) -> None:
    """Print `value` as YAML, with mappings in block style and in their own order, and lists in flow style."""
    from ruamel.yaml import YAML

    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda data: True
    yaml.representer.add_representer(
        list, lambda representer, items: representer.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
    )
    yaml.width = 120
    buffer = io.StringIO()
    yaml.dump(value, buffer)
    print(buffer.getvalue(), end="")
