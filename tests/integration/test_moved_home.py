"""After a home is moved or copied, nothing writes to or depends on its old location."""

import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import pytest
from loopback_cluster import find_free_port, kill_process_tree
from servers import fetch_url
from support import (
    TOY,
    X_SPACE,
    SweepHarness,
    create_mlflow_client,
    list_mlflow_runs,
    run_command,
    run_sweep,
    start_command,
    wait_until,
)

from sweepyard.search.tracking.mlflow_store import relocate_store
from sweepyard.search.tracking.mlflow_sync import STAGES_EXPERIMENT, MlflowSynchronizer

pytestmark = pytest.mark.slow

DRAWING = f"{TOY}:DRAWING"
STORED_HOME = "/srv/example/pni/home"


def snapshot_files(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


def find_rows(database_path, substring):
    with closing(sqlite3.connect(database_path)) as connection:
        return [line for line in connection.iterdump() if substring in unquote(line)]


def list_artifacts(run):
    return {artifact.path for artifact in create_mlflow_client().list_artifacts(run.info.run_id)}


@pytest.fixture
def stored_home(home, tmp_path):
    """A home that release 0.2.0 wrote at STORED_HOME, with a sweep, an audit and a registered model."""
    with tarfile.open((Path(__file__).parents[1] / "stored") / "release-0.2.0" / "pni.tar.xz") as archive:
        archive.extractall(tmp_path)
    assert find_rows(home / "mlflow.db", STORED_HOME)
    return home


def test_resume_and_audit_in_a_copied_home_leave_the_original_untouched(home, tmp_path, monkeypatch):
    MlflowSynchronizer(home).update(run_sweep(DRAWING, space=X_SPACE, trials=1, epochs=2, scheduler="none"))
    MlflowSynchronizer(home).update(run_sweep(f"{TOY}:CHAIN", name="chain", trials=1, epochs=1))
    copied_home = shutil.copytree(home, tmp_path / "copy é 100%")
    original_files = snapshot_files(home)
    monkeypatch.setenv("SWEEPYARD_HOME", str(copied_home))

    for arguments in (["resume", "s", "trials=2", "epochs=3"], ["audit", "s", "--top", "1", "--seeds", "2"]):
        process = run_command(*arguments, "concurrency=1")
        assert process.returncode == 0, process.stderr
        assert "MLflow" not in process.stderr

    assert snapshot_files(home) == original_files
    assert find_rows(copied_home / "mlflow.db", f"{home}/") == []
    shutil.rmtree(home)
    artifact_names = sorted(map(list_artifacts, list_mlflow_runs("s")), key=len)
    assert artifact_names == [{"height.png"}, {"height.png", "report.html"}]
    assert any("report.html" in list_artifacts(run) for run in list_mlflow_runs("s.audit"))
    for run in list_mlflow_runs("s") + list_mlflow_runs("chain"):
        assert Path(run.data.tags["sweepyard.weights"]).is_file()
    stages_location = create_mlflow_client().get_experiment_by_name(STAGES_EXPERIMENT).artifact_location
    assert stages_location == (copied_home / "mlflow-artifacts").as_uri()


def test_register_in_a_moved_home_adds_a_version_and_the_old_version_loads(stored_home, cli):
    import mlflow

    exit_status, _, error_text = cli("export", "sample", "--out", "new-export", "--register", "digits")
    assert exit_status == 0, error_text
    assert find_rows(stored_home / "mlflow.db", STORED_HOME) == []
    assert len(list(stored_home.rglob("MLmodel"))) == 2
    (expected_prediction,) = json.loads(Path("expected.json").read_text())["predict"]
    for version in ("1", "2"):
        model = mlflow.pyfunc.load_model(create_mlflow_client().get_model_version_download_uri("digits", version))
        (prediction,) = model.predict([Path("images/astronaut.png").read_bytes()])
        assert prediction.keys() == expected_prediction.keys()


def test_ui_serves_the_artifacts_of_a_moved_home(stored_home):
    report_path = next(stored_home.glob("mlflow-artifacts/*/artifacts/report.html"))
    process = start_command("ui", "--port", str(find_free_port()), stderr=subprocess.DEVNULL)
    try:
        address = process.stdout.readline().strip()
        wait_until(lambda: fetch_url(f"{address}/health"))
        content = fetch_url(f"{address}/get-artifact?path=report.html&run_uuid={report_path.parents[1].name}")
    finally:
        kill_process_tree(process)
        process.stdout.close()
    assert content == report_path.read_bytes()


def test_shared_database_follows_the_moved_home_and_keeps_the_paths_of_another(home, tmp_path, monkeypatch):
    database_path = tmp_path / "shared.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database_path}")
    for name in ("s", "idle"):
        MlflowSynchronizer(home).update(
            run_sweep(DRAWING, name=name, space=X_SPACE, trials=1, epochs=1, scheduler="none")
        )
    other_home = tmp_path / "other"
    monkeypatch.setenv("SWEEPYARD_HOME", str(other_home))
    MlflowSynchronizer(other_home).update(run_sweep(DRAWING, name="other", trials=1, epochs=1))
    other_rows = find_rows(database_path, f"{other_home}/")

    moved_home = home.rename(tmp_path / "moved")
    MlflowSynchronizer(moved_home).update(SweepHarness(moved_home / "s", trials=2).run_to_end())

    assert not home.exists()
    assert [list_artifacts(run) for run in list_mlflow_runs("s") + list_mlflow_runs("idle")] == [{"height.png"}] * 3
    assert find_rows(database_path, f"{other_home}/") == other_rows


def test_artifact_location_that_the_user_chose_is_kept(home, tmp_path):
    sweep = run_sweep(DRAWING, trials=1, epochs=1)
    user_location = (tmp_path / "team" / "mlflow-artifacts").as_uri()
    create_mlflow_client().create_experiment("s", user_location)
    MlflowSynchronizer(home).update(sweep)
    relocate_store(home)
    assert create_mlflow_client().get_experiment_by_name("s").artifact_location == user_location
    assert len(list((tmp_path / "team").rglob("height.png"))) == 1
