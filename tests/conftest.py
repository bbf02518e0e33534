import os
from pathlib import Path

import pytest
from hypothesis import settings

from sweepyard.trainables.utils import secret_references

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own working directory and its own home of sweeps, which does not exist yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SWEEPYARD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TOY_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setattr(secret_references, "_known_values", {})
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return tmp_path / "home"


@pytest.fixture
def real_data():
    data_directory = Path(os.environ.get("SWEEPYARD_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not (data_directory / "MNIST").is_dir():
        pytest.skip("no real data: set SWEEPYARD_TEST_DATA to a directory with MNIST/ and cifar-10-batches-bin/")
    return data_directory


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Returns its exit status, standard output and standard error."""
    from sweepyard.cli.main import main

    def run_cli(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run_cli


@pytest.fixture
def guarded(tmp_path):
    """A user's environment: no sweepyard variables, no pytest variable (which mutes MLflow), an empty HOME."""
    (tmp_path / "user").mkdir()
    inherited_variables = {name: os.environ[name] for name in ("PATH", "SWEEPYARD_HOME", "TOY_DIRECTORY")}
    guard = {"PYTHONPATH": str(Path(__file__).with_name("guard")), "GUARD_LOG": str(tmp_path / "guard.log")}
    return inherited_variables | guard | {"HOME": str(tmp_path / "user"), "MLFLOW_HOST": "0.0.0.0"}
