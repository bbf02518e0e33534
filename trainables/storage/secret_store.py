"""Saving literal credentials outside the sweep, in files that only their owner can read."""

import json
import os
from typing import Any

from sweepyard.trainables.utils.secret_references import (
    GENERATED_PREFIX,
    get_known_values,
    get_store_directory,
    list_references,
)

from .atomic import write_atomically


def save_secrets(value: Any) -> None:
    """Save the literal credentials that `value` refers to, so that later commands of this user can resolve them."""
    directory = get_store_directory()
    known_values = get_known_values()
    for variable_name in list_references(value):
        is_literal = variable_name.startswith(GENERATED_PREFIX) and variable_name not in os.environ
        if is_literal and variable_name in known_values and not (directory / variable_name).is_file():
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with write_atomically(directory / variable_name) as temporary_path:
                temporary_path.touch(mode=0o600)
                temporary_path.write_text(json.dumps(known_values[variable_name]))
