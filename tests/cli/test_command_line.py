"""Dispatch, `init`, completion, the version, color, registered methods, and the imports of the fast commands."""

import inspect
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from support import COMMAND, TOY, WALK, build_plan, run_sweep

from sweepyard.cli.arguments import build_parsers
from sweepyard.cli.dispatch import COMMAND_HANDLERS, load_handler
from sweepyard.spaces.yaml_io import read_mapping
from sweepyard.trainables import method_names

SLOW_MODULES = {"torch", "ray", "mlflow", "optuna", "pandas", "sklearn", "matplotlib"}


def test_every_command_has_a_handler_that_takes_its_arguments():
    _, command_parsers = build_parsers()
    assert COMMAND_HANDLERS.keys() == command_parsers.keys() | {"version"}
    for command, parser in command_parsers.items():
        argument_names = {action.dest for action in parser._actions} - {"help"}
        assert inspect.signature(load_handler(command)).parameters.keys() == argument_names


@pytest.mark.slow
@pytest.mark.parametrize("method", [*method_names()[:5], "cama.estimator", WALK])
def test_init_writes_a_file_whose_every_setting_can_be_uncommented(cli, method):
    path = Path("s.yaml")
    assert cli("init", method, "--out", path)[:2] == (0, "s.yaml\n")
    assert cli("init", method, "--out", path)[0] == 2
    default_plan = build_plan("s.yaml", name="s")
    schema = json.loads(Path("s.schema.json").read_text())
    uncommented_text = re.sub(r"(?m)^# (?=[a-z_]+:|  )", "", path.read_text())
    path.write_text(uncommented_text)
    document = read_mapping(path)
    jsonschema.validate(document, schema)
    path.write_text(re.sub(r"(?m)^(data:\n.*\n.*|hours.*|resources.*)$", "", uncommented_text))
    assert build_plan("s.yaml", name="s") == default_plan
    for invalid_settings in ({"trails": 3}, {"config": {"lrr": 1}}, {"trials": 0}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(document | invalid_settings, schema)


def test_bash_completes_commands_and_sweep_names(cli):
    run_sweep(name="first")
    script = cli("completion", "bash")[1]

    def list_completions(*words):
        call = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}; _shtab_sweepyard; echo ${{COMPREPLY[*]}}"
        return subprocess.check_output(["bash", "-c", f"{script}\n{call}"], text=True).split()

    assert list_completions("sweepyard", "lead") == ["leaderboard"]
    assert list_completions("sweepyard", "resume", "f") == ["first"]
    assert "compadd" in cli("completion", "zsh")[1]


def test_version_is_printed(cli):
    assert re.fullmatch(r"sweepyard \d+\.\d+\.\d+\n", cli("--version")[1])


@pytest.mark.parametrize(
    "arguments",
    [["methods"], ["methods", "pni"], ["status"], ["status", "s"], ["leaderboard", "s"], ["run", WALK, "--dry-run"]],
)
def test_command_suggests_the_next_step(cli, arguments):
    run_sweep()
    exit_status, _, error_text = cli(*arguments)
    assert exit_status == 0
    assert "Next: " in error_text.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize(("no_color", "expects_styles"), [("", True), ("1", False)])
def test_no_color_disables_styles_on_a_terminal(no_color, expects_styles):
    run_sweep()
    reader_descriptor, terminal_descriptor = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    with os.fdopen(reader_descriptor, "rb", buffering=0) as reader, os.fdopen(terminal_descriptor, "wb") as terminal:
        subprocess.run([*COMMAND, "leaderboard", "s"], stdout=terminal, env=environment, check=True)
        output = reader.read(9999)
    assert b"score" in output
    assert (b"\x1b[" in output) == expects_styles


def test_package_registers_a_method_by_entry_point(tmp_path, monkeypatch, cli):
    metadata_directory = tmp_path / "plugin-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[sweepyard.methods]\nchain = my_plugin:CHAIN\nbad = missing:X\n"
    )
    (tmp_path / "my_plugin.py").write_text(TOY.read_text())
    monkeypatch.syspath_prepend(tmp_path)
    assert run_sweep("chain").is_complete()
    exit_status, output_text, _ = cli("methods")
    assert exit_status == 0
    assert "two independent stages" in output_text
    assert "ModuleNotFoundError" in output_text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_text", "excluded_modules"),
    [
        (["--help"], 0, "usage: sweepyard", SLOW_MODULES | {"numpy", "rich"}),
        (["status"], 0, "done", SLOW_MODULES | {"numpy"}),
        (["status", "s"], 0, "finished", SLOW_MODULES | {"numpy"}),
        (["leaderboard", "s"], 0, "ranked by", SLOW_MODULES | {"numpy"}),
        (["methods", "pni"], 0, "Stage pni", SLOW_MODULES),
        (["run", "cama", "config.lr=x"], 2, "config.lr", SLOW_MODULES),
    ],
)
def test_fast_command_imports_no_slow_module(arguments, expected_status, expected_text, excluded_modules):
    run_sweep()
    code = f"""
import pathlib, sys
from sweepyard.cli.main import main
try:
    sys.exit(main({arguments!r}))
finally:
    pathlib.Path("modules.txt").write_text(" ".join(sys.modules))
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == expected_status, process.stderr
    assert expected_text in process.stdout + process.stderr
    imported_modules = set(Path("modules.txt").read_text().split())
    assert "argparse" in imported_modules
    assert not imported_modules & excluded_modules
