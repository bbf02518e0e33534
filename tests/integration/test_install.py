"""Installing from a wheel and from git, and running the README's commands and the examples."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import venv
import zipapp
import zipfile
from pathlib import Path

import pip
import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from support import run_command, run_sweep
from tiny import TINY

from sweepyard.search import eventlog
from sweepyard.search.planning.settings import parse_overrides

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PACKAGE_NAMES = ("analysis", "cli", "search", "spaces", "trainables")


def run_process(*arguments, **options):
    return subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=900, **options)


def check_output(*arguments, **options):
    process = run_process(*arguments, **options)
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


def run_uv(*arguments):
    """Use the cache that `make install` filled, and the package index only if something is missing from it."""
    uv_command = [sys.executable, "-m", "uv", *arguments]
    if run_process(*uv_command, "--offline").returncode:
        check_output(*uv_command)


def list_source_files(root):
    return {path.relative_to(root) for path in root.glob("*/**/*") if path.suffix in (".py", ".yaml", ".html")}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that building leaves nothing in it."""
    directory = tmp_path_factory.mktemp("repository")
    for name in PACKAGE_NAMES:
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "all"]):
        check_output("git", *arguments, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def install_targets(repository, tmp_path_factory):
    build_directory = tmp_path_factory.mktemp("build")
    source_directory = shutil.copytree(repository, build_directory / "source")
    run_uv("build", "--wheel", "--python", sys.executable, "--out-dir", build_directory, source_directory)
    (wheel_path,) = build_directory.glob("*.whl")
    return {"source": source_directory, "wheel": wheel_path, "git": f"git+{repository.as_uri()}"}


def test_constraints_and_tested_python_satisfy_the_project_metadata():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned_versions = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        assert pinned_versions[canonicalize_name(requirement.name)] in requirement.specifier
    python_version = (ROOT / ".python-version").read_text().strip()
    assert python_version in SpecifierSet(project["requires-python"])
    assert f"--python {python_version} " in (ROOT / "cluster.yaml").read_text()


@pytest.mark.parametrize("source", ["source", "wheel", "git"])
def test_pip_on_python_315_names_the_supported_version_before_it_collects_dependencies(install_targets, source):
    interpreter = run_process(sys.executable, "-m", "uv", "python", "find", "--no-project", "3.15")
    if interpreter.returncode:
        pytest.skip("Python 3.15 is not installed")
    check_output(interpreter.stdout.strip(), "-m", "venv", "--without-pip", "new")
    process = run_process(sys.executable, "-m", "pip", "--python", "new/bin/python", "install", install_targets[source])
    assert process.returncode == 1
    assert re.search(r"requires a different Python: 3\.15\S* not in '<3\.15,>=3\.14'", process.stderr)
    assert "Collecting torch" not in process.stdout


def test_uv_is_installed_by_a_python_without_pip_and_ensurepip(tmp_path):
    """The pip zipapp is built from this environment's pip, and the `uv` wheel is a local stand-in."""
    shutil.copytree(Path(pip.__file__).parent, "zipapp/pip", ignore=shutil.ignore_patterns("__pycache__"))
    Path("zipapp/__main__.py").write_text("import runpy; runpy.run_module('pip', run_name='__main__')")
    zipapp.create_archive("zipapp", "pip.pyz")
    with zipfile.ZipFile("uv-99.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("uv-99.0.data/scripts/uv", "#!/bin/sh\n")
        wheel.writestr("uv-99.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: uv\nVersion: 99.0\n")
        wheel.writestr("uv-99.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("uv-99.0.dist-info/RECORD", "")
    Path("debian").mkdir()
    Path("debian/ensurepip.py").write_text("raise SystemExit('ensurepip is disabled')")
    venv.create("bare", symlinks=True)
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path / "debian"),
        "PIP_ZIPAPP_URL": (tmp_path / "pip.pyz").as_uri(),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(tmp_path),
    }
    check_output("bare/bin/python", ROOT / "scripts" / "install_uv.py", tmp_path / "uv", env=environment)
    assert Path("uv/bin/uv").read_text() == "#!/bin/sh\n"


@pytest.mark.parametrize(("source", "method_names"), [("wheel", ["cama", "face-privacy"]), ("git", ["pni"])])
def test_new_environment_has_all_files_and_runs_demos_beside_modules_of_the_same_names(
    repository, install_targets, tmp_path, source, method_names
):
    """The environment has the declared dependencies only. Other tests run the other demos."""
    environment_directory = tmp_path / "new"
    venv.create(environment_directory, symlinks=True)
    python = environment_directory / "bin" / "python"
    run_uv("pip", "install", "--python", python, "--constraint", ROOT / "constraints.txt", install_targets[source])

    (site_packages,) = environment_directory.glob("lib/*/site-packages")
    assert list_source_files(site_packages / "sweepyard") == list_source_files(repository)
    assert not list(site_packages.glob("pytest*"))
    assert sys.prefix not in check_output(python, "-c", "import sys; print(sys.path)")
    (tmp_path / "analysis").mkdir()
    for name in ("search.py", "spaces.py", "analysis/__init__.py"):
        (tmp_path / name).write_text("raise SystemExit('a module of the user was imported')")
    for method_name in method_names:
        process = run_process(python.with_name("sweepyard"), "run", method_name, f"name={method_name}", "trials=2")
        assert process.returncode == 0, process.stderr[-3000:]
        assert "bundled demo data" in process.stdout
        assert "sweepyard sync" not in process.stderr
        sweep = eventlog.read_sweep(eventlog.find_sweep_directory(method_name))
        if method_name == "cama":
            assert sweep.trials[0].results[-1].metrics["targeted_success"] > 0.3
            assert "simulated" in sweep.plan.data_label
            second_sweep = run_sweep("cama", name="again", trials=1, epochs=1)
            assert {stage.status for stage in second_sweep.stages.values()} == {"cached"}
        if method_name == "face-privacy":
            assert sweep.trials[0].best_results["recognition"].metrics["recognition"] > 0.8
    shutil.rmtree(environment_directory)  # Gigabytes, where uv cannot link from its cache.


def test_readmes_commands_work(tmp_path):
    from PIL import Image

    (tmp_path / "photos").mkdir()
    Image.new("L", (20, 20)).save(tmp_path / "photos" / "a.png")
    code = "".join((ROOT / "README.md").read_text().split("```")[1::2])
    lines = re.findall(r"(?m)^sweepyard .*", code)
    assert len(lines) >= 7
    for arguments in (shlex.split(line, comments=True)[1:] for line in lines):
        if arguments[0] != "ui":  # It never ends; test_network.py runs it.
            process = run_command(*arguments)
            assert process.returncode == 0, (arguments, process.stderr[-2000:])
            assert "Traceback" not in process.stderr, (arguments, process.stderr[-2000:])
    assert "Audit of" in (tmp_path / "first.html").read_text()
    assert (tmp_path / "results" / "results.json").exists()


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.stem)
def test_example_sweep_file_runs_at_a_tiny_size(path):
    from sweepyard.spaces.yaml_io import read_mapping

    settings = read_mapping(path)
    method = settings["method"]
    searched = set(settings.get("space", {}))
    config = {
        name: value
        for stage, stage_config in TINY[method].items()
        for name, value in (
            [(f"{stage}.{key}", item) for key, item in stage_config.items()]
            if isinstance(stage_config, dict)
            else [(stage, stage_config)]
        )
        if name not in searched
    }
    data = {
        "name": {"pni": "digits", "defense-gan": "digits", "tamper": "scenes"}.get(method),
        "root": None,
        "download": False,
    }
    sweep = run_sweep(path, config=config, data=data, preset="demo", trials=2, epochs=2)
    assert sweep.is_complete()
    assert sweep.trials[0].status == "finished"


@pytest.mark.parametrize(("name", "metric", "max_value"), [("ridge", "error", 0.1), ("two_stages", "loss", 1.0)])
def test_example_method_learns_with_the_command_in_its_docstring(name, metric, max_value):
    arguments = shlex.split(re.search(r"sweepyard run ([^\n\"]*)", (ROOT / "examples" / f"{name}.py").read_text())[1])
    sweep = run_sweep(str(ROOT / arguments[0]), parse_overrides(arguments[1:]))
    assert min(trial.best_results[metric].metrics[metric] for trial in sweep.trials) < max_value
