"""`${env:NAME}` references, which stand for secrets in everything that is stored or shown.

A credential that is given as a literal is replaced by a reference to a generated variable name. Its value is saved in
a private directory of the user, outside the home of sweeps, where it is looked up if the variable is not set.
"""

import json
import os
import re
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sweepyard.spaces.errors import InputError

from .credentials import is_credential, replace_embedded_credentials

GENERATED_PREFIX = "SWEEPYARD_SECRET_"
REFERENCE = re.compile(r"\$\{env:([A-Za-z_]\w*)\}", re.ASCII)

type SecretValue = str | int

_known_values: dict[str, SecretValue] = {}
"""The values that this process has protected, resolved or received, by variable name."""
_received_values: dict[str, SecretValue] = {}


def format_reference(variable_name: str) -> str:
    return f"${{env:{variable_name}}}"


def list_references(value: Any) -> list[str]:
    """Return the names of the variables that any text nested in `value` refers to."""
    if not isinstance(value, str | list | Mapping):
        return []
    return list(dict.fromkeys(REFERENCE.findall(json.dumps(value, default=str))))


def get_known_values() -> Mapping[str, SecretValue]:
    return _known_values


def receive_values(values: Mapping[str, SecretValue]) -> None:
    """Use the driver's `values` in a worker, whatever the worker's own environment holds."""
    _received_values.update(values)
    _known_values.update(values)


def protect_credentials(value: Any, name: str = "") -> Any:
    """Return `value`, the value of the option `name`, with each literal credential replaced by a reference."""

    def protect_leaf(leaf: Any, leaf_name: str) -> Any:
        if isinstance(leaf, str) and REFERENCE.search(leaf):
            return replace_embedded_credentials(leaf, create_reference)
        if is_credential(leaf_name, leaf):
            return create_reference(leaf)
        return replace_embedded_credentials(leaf, create_reference) if isinstance(leaf, str) else leaf

    return _map_leaves(value, name, protect_leaf)


def create_reference(value: SecretValue) -> str:
    """Return a reference to the literal `value`. Nothing is written before `save_secrets` is called."""
    if isinstance(value, str) and REFERENCE.search(value):
        return value
    for values in (_known_values, _read_saved_values()):
        for variable_name, known_value in values.items():
            if variable_name.startswith(GENERATED_PREFIX) and known_value == value:
                _known_values[variable_name] = value
                return format_reference(variable_name)
    variable_name = GENERATED_PREFIX + secrets.token_hex(6).upper()
    _known_values[variable_name] = value
    return format_reference(variable_name)


def find_value(variable_name: str) -> SecretValue | None:
    value = _received_values.get(variable_name, os.environ.get(variable_name))
    if value is None and variable_name.startswith(GENERATED_PREFIX):
        value = _known_values.get(variable_name, _read_saved_values().get(variable_name))
    if value is not None:
        _known_values[variable_name] = value
    return value


def resolve_references(value: Any) -> Any:
    """Return `value` with references replaced by their values. A reference to an unset variable stays as it is."""

    def resolve_match(match: re.Match[str]) -> SecretValue:
        secret = find_value(match[1])
        return match[0] if secret is None else secret

    def resolve_leaf(leaf: Any, _: str) -> Any:
        if not isinstance(leaf, str):
            return leaf
        if match := REFERENCE.fullmatch(leaf):
            return resolve_match(match)
        return REFERENCE.sub(lambda match: str(resolve_match(match)), leaf)

    return _map_leaves(value, "", resolve_leaf)


def require_values(options: Mapping[str, Any]) -> dict[str, SecretValue]:
    """Return the value of each variable that `options` refer to.

    Raises:
        InputError: If a variable is not set.
    """
    values = {}
    for option_name, option_value in options.items():
        for variable_name in list_references(option_value):
            value = find_value(variable_name)
            if value is None:
                message = f"option {option_name} needs the environment variable {variable_name}, which is not set"
                if variable_name.startswith(GENERATED_PREFIX):
                    message += "; set it to the credential that the sweep was started with"
                raise InputError(message)
            values[variable_name] = value
    return values


def get_store_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "sweepyard" / "secrets"


def _read_saved_values() -> dict[str, SecretValue]:
    return {path.name: json.loads(path.read_bytes()) for path in get_store_directory().glob(f"{GENERATED_PREFIX}*")}


def _map_leaves(value: Any, name: str, transform: Callable[[Any, str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_leaves(item, f"{name}/{key}", transform) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_leaves(item, name, transform) for item in value]
    return transform(value, name)
