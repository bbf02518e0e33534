"""Which edits change a stage's cache key and a method's code version."""

import importlib
import sys
from pathlib import Path

import pytest
from support import build_plan
from user_methods import replace_in_file, write_file, write_sum_method

from sweepyard.search.stages.resolver import StageResolver, get_stage_keys
from sweepyard.trainables import Options, Stage, methods
from sweepyard.trainables.loading.source_bundle import compute_stage_fingerprint
from sweepyard.trainables.loading.sources import compute_fingerprint

PACKAGE = f"{methods.__name__}.sample"


@pytest.mark.parametrize(
    ("source", "documented_source"),
    [
        ("", "'Module.'"),
        ("x = 1", "'Module.'\nx = 1  # Comment.\n'Attribute.'"),
        ("def f():\n    pass", "def f():\n    'Function.'"),
        ("async def f():\n    return 1", "async def f():\n    'Function.'\n    return 1"),
        ("class C:\n    x: int", "class C:\n    'Class.'\n    x: int\n    'Attribute.'"),
        ("if a:\n    x = 1\nelse:\n    x = 2", "if a:\n    x = 1\nelse:\n    x = 2\n    'Attribute.'"),
    ],
)
def test_fingerprint_ignores_docstrings(source, documented_source):
    assert compute_fingerprint([source.encode()]) == compute_fingerprint([documented_source.encode()])


@pytest.mark.parametrize("template", ["x = '{}'", "f = lambda: '{}'", "f'{{{}()}}'", "def f():\n    return '{}'"])
def test_fingerprint_depends_on_strings_that_are_not_docstrings(template):
    assert compute_fingerprint([template.format("a").encode()]) != compute_fingerprint([template.format("b").encode()])


def test_docstring_edit_changes_neither_cache_key_nor_code_version(home):
    plan = build_plan(write_sum_method(header='"""First version."""\n'))

    def compute_identity():
        resolver = StageResolver(plan, home / plan.name)
        return get_stage_keys(resolver.resolve_dependencies({})), resolver.compute_code_version()

    original_keys, original_version = compute_identity()
    replace_in_file("m.py", "First version.", "Second version.")
    replace_in_file("m.py", "def prepare(self):\n", 'def prepare(self):\n        """Write the table."""\n')
    assert compute_identity() == (original_keys, original_version)
    replace_in_file("m.py", "float(1)", "float(2)")
    edited_keys, edited_version = compute_identity()
    assert edited_keys != original_keys
    assert edited_version != original_version


@pytest.fixture
def package_directory(monkeypatch, tmp_path):
    """A built-in method's package, with its trainer in a subpackage."""
    for name in ("__init__", "shared", "unused", "random", "data/__init__", "data/reader", "training/__init__"):
        write_file(tmp_path / "methods" / "sample" / f"{name}.py", "VALUE = 1\n")
    monkeypatch.setattr(methods, "__path__", [str(tmp_path / "methods")])
    yield tmp_path / "methods" / "sample"
    for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
        del sys.modules[name]
    vars(methods).pop("sample", None)


@pytest.mark.parametrize(
    ("statement", "edited_file", "is_covered"),
    [
        ("from ..shared import VALUE", "shared.py", True),
        ("from ..data import reader", "data/reader.py", True),
        ("from ..data import VALUE", "data/__init__.py", True),
        ("from . import VALUE", "training/__init__.py", True),
        (f"from {PACKAGE}.data.reader import VALUE", "data/reader.py", True),
        (f"from {PACKAGE} import shared", "shared.py", True),
        (f"from {PACKAGE} import VALUE", "__init__.py", True),
        (f"import {PACKAGE}.shared", "shared.py", True),
        (f"from {PACKAGE} import shared", "__init__.py", False),
        ("from ..shared import VALUE", "unused.py", False),
        ("import random", "random.py", False),
    ],
)
def test_builtin_stage_covers_the_imports_within_its_package(package_directory, statement, edited_file, is_covered):
    write_file(package_directory / "training" / "trainer.py", statement)
    importlib.invalidate_caches()
    stage = Stage(name="fit", options=Options, trainer=f"{PACKAGE}.training.trainer:Trainer", metrics={})
    original_fingerprint = compute_stage_fingerprint(stage, "sample", {})
    Path(package_directory, edited_file).write_text("VALUE = 2\n")
    assert (compute_stage_fingerprint(stage, "sample", {}) != original_fingerprint) == is_covered
