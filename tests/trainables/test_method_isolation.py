"""The modules of two methods, or of two versions of one, never mix in a process."""

import importlib
import pickle
import sys
import traceback
from pathlib import Path

import pytest
from support import run_sweep
from user_methods import list_losses, write_file, write_sum_method

from sweepyard import analysis, search
from sweepyard.spaces import InputError
from sweepyard.trainables import load_method
from sweepyard.trainables.loading import source_bundle
from sweepyard.trainables.loading.source_bundle import read_source_bundle

ADD_SOURCE_DIRECTORY = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parent / 'src'))\n"
LAYOUTS = {
    "module": ("helper.py", "import helper\n", "helper.VALUE"),
    "package": ("helper/values.py", "from helper import values\n", "values.VALUE"),
    "namespace": ("utilities/values.py", "import utilities.values\n", "utilities.values.VALUE"),
    "lazy": ("helper.py", "def get_value():\n    from helper import VALUE\n    return VALUE\n", "get_value()"),
    "dynamic": ("helper.py", "import importlib\nhelper = importlib.import_module('helper')\n", "helper.VALUE"),
    "sys.path": ("src/helper.py", ADD_SOURCE_DIRECTORY + "import helper\n", "helper.VALUE"),
}


def write_project(directory, layout, value):
    helper_path, header, expression = LAYOUTS[layout]
    write_file(f"{directory}/{helper_path}", f"VALUE = {value}\nclass Settings:\n    pass\n")
    if layout == "package":
        write_file(f"{directory}/helper/__init__.py", "from . import values\n")
    return write_sum_method(f"{directory}/m.py", upstream=expression, offset=expression, header=header)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("directories", [("p1", "p2"), ("p", "p")], ids=["two methods", "two versions"])
def test_every_sweep_uses_its_own_helper_module(layout, directories):
    values = {"first": 1, "second": 20}
    for directory, (name, value) in zip(directories, values.items(), strict=True):
        assert list_losses(run_sweep(write_project(directory, layout, value), name=name, epochs=1)) == [[2 * value]]
    trainers = {name: search.restore(name) for name in values}
    for name, value in values.items():
        analysis.export(name, f"{name}-model")
        assert search.rescore(f"{name}-model") == {"loss": 2 * value}
    for name, value in values.items():
        assert trainers[name].validate() == {"loss": 2 * value}


def test_module_that_the_calling_program_imported_is_neither_used_nor_replaced(monkeypatch):
    write_file("program/own_helper.py", "VALUE = 1000")
    monkeypatch.syspath_prepend("program")
    program_module = importlib.import_module("own_helper")
    write_file("p/own_helper.py", "VALUE = 3")
    address = write_sum_method("p/m.py", offset="own_helper.VALUE", header="import own_helper\n")
    assert list_losses(run_sweep(address, epochs=1)) == [[4]]
    assert sys.modules.pop("own_helper") is program_module


def test_helper_classes_are_pickled_under_their_plain_names():
    load_method(str(Path(write_project("p", "module", 1)).resolve()))
    content = pickle.dumps(sys.modules["helper"].Settings())
    assert b"\x06helper" in content
    assert type(pickle.loads(content)) is sys.modules["helper"].Settings


def test_stored_code_reads_data_beside_the_original_file_and_shows_its_own_lines():
    write_file("p/offset.txt", "5")
    expression = "float(Path(__file__).with_name('offset.txt').read_text())"
    run_sweep(write_sum_method("p/m.py", offset=expression), epochs=1)
    write_file("p/m.py", "this is no longer Python")
    source_bundle._loaded_files.clear()  # As in a later command.
    trainer = search.restore("s")
    assert trainer.validate() == {"loss": 6}
    Path("p/offset.txt").unlink()
    with pytest.raises(FileNotFoundError) as error_info:
        trainer.validate()
    assert "with_name('offset.txt')" in "".join(traceback.format_exception(error_info.value))


def test_bundle_contains_the_imported_files_and_no_others(tmp_path):
    write_file("parts/__init__.py", "")
    write_file("parts/rates.py", "RATE = 1")
    write_file("trainers.py", "")
    write_file("private.py", "KEY = 1")
    write_sum_method(header="from parts.rates import RATE\n")
    Path("m.py").write_text(Path("m.py").read_text().replace("trainer=Last", "trainer='trainers:Last'"))
    address = f"{tmp_path}/m.py:METHOD"
    assert set(read_source_bundle(address)) == {"m.py", "parts/__init__.py", "parts/rates.py", "trainers.py"}
    with pytest.raises(InputError, match="outside"):
        load_method(address, {"../other.py": ""})
