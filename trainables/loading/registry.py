"""Loading a method by name: a built-in one, one that a package registers as an entry point, or `file.py:Name`."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sweepyard.spaces.errors import InputError, match_name
from sweepyard.trainables import methods
from sweepyard.trainables.api import Method, Stage

from .source_bundle import SourceBundle, load_file_method

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "sweepyard.methods"


def method_names() -> list[str]:
    """Return the names of the installed methods, the built-in ones first."""
    return [*_load_builtin_methods(), *_find_entry_points()]


def load_method(address: str, code: SourceBundle | None = None) -> Method:
    """Return the method at `address`.

    Args:
        address: The name of an installed method, or `file.py:Name`.
        code: A stored copy of the files of `file.py:Name`, which takes precedence over the files on disk.

    Raises:
        InputError: There is no such method, or importing it fails.
    """
    if ":" in address:
        return load_file_method(address, code or {})
    builtin_methods = _load_builtin_methods()
    name = address if address in builtin_methods else match_name("method", address, method_names())
    return builtin_methods.get(name) or _load_entry_point(name)


def load_stage(target: str) -> tuple[str, Method, Stage]:
    """Resolve `target`, which is `method` for the method's last stage, or `method.stage`.

    Returns:
        The method's canonical address, the method, and the stage.
    """
    file, colon, qualified_name = target.rpartition(":")
    method_name, _, stage_name = qualified_name.partition(".")
    if not colon and target.endswith(".py"):
        raise InputError(f"name the method in the file too, as {target}:METHOD")
    address = f"{Path(file).expanduser().resolve()}:{method_name}" if colon else load_method(method_name).name
    method = load_method(address)
    stage_names = [stage.name for stage in method.stages]
    stage_name = match_name(f"stage of {method.name}:", stage_name or stage_names[-1], stage_names)
    return address, method, method.get_stage(stage_name)


@cache
def _load_builtin_methods() -> dict[str, Method]:
    """Return the `METHOD` of each subpackage of `methods`, by its name."""
    package_names = [info.name for info in pkgutil.iter_modules(methods.__path__, f"{methods.__name__}.") if info.ispkg]
    packages = map(importlib.import_module, package_names)
    return {package.METHOD.name: package.METHOD for package in packages if hasattr(package, "METHOD")}


def _find_entry_points() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {
        entry_point.name: entry_point
        for entry_point in entry_points(group=ENTRY_POINT_GROUP)
        if entry_point.name not in _load_builtin_methods()
    }


def _load_entry_point(name: str) -> Method:
    entry_point = _find_entry_points()[name]
    try:
        method = entry_point.load()
    except Exception as error:
        raise InputError(
            f"loading {entry_point.value}, the method {name}, raised {type(error).__name__}: {error}"
        ) from None
    if not isinstance(method, Method) or method.name != name:
        raise InputError(f"{entry_point.value} is registered as {name}, but is not a sweepyard Method of that name")
    return method
