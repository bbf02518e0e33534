"""A TMPDIR that is longer than the path of a Unix socket can be, as batch schedulers set it."""

import os
import subprocess
from pathlib import Path

import pytest
from loopback_cluster import find_free_port, kill_process_tree
from servers import fetch_url
from support import WALK, run_command, start_command, wait_until

from sweepyard import analysis
from sweepyard.search.backends.ray import session
from sweepyard.spaces import InputError

pytestmark = pytest.mark.slow

TRAINABLE_WITH_DATA_LOADER = """
import tempfile
import torch

def train(config):
    loader = torch.utils.data.DataLoader(torch.arange(8), batch_size=4, num_workers=1)
    total = sum(int(batch.sum()) for batch in loader)
    return {"total": total, "tmpdir_length": len(tempfile.gettempdir())}
"""


@pytest.fixture
def long_directory(tmp_path):
    directory = tmp_path / ("job-é" + "0" * 120)
    directory.mkdir()
    return directory


def test_sweep_runs_and_its_trials_and_ray_use_the_long_tmpdir(long_directory):
    Path("loading.py").write_text(TRAINABLE_WITH_DATA_LOADER)
    environment = os.environ | {"TMPDIR": str(long_directory)}
    process = run_command("run", "loading.py:train", "name=s", "objectives={total: max}", "trials=1", env=environment)
    assert process.returncode == 0, process.stderr
    (row,) = analysis.leaderboard("s").itertuples()
    assert row.total == 28
    assert row.tmpdir_length == len(str(long_directory))
    assert list(long_directory.glob("ray/session_*/logs/raylet.out"))
    link_target = (long_directory / "ray" / "session_latest").readlink()
    assert not link_target.parents[1].exists()


def test_detached_sweep_and_ui_run_with_a_long_tmpdir_and_ray_tmpdir(long_directory, home):
    environment = os.environ | {"TMPDIR": str(long_directory), "RAY_TMPDIR": str(long_directory / "absent")}
    process = run_command("run", WALK, "name=s", "epochs=2", "--detach", env=environment)
    assert process.returncode == 0, process.stderr
    wait_until(lambda: "Next: sweepyard report s" in (home / "s" / "driver.log").read_text())
    assert list(analysis.status("s")["status"]) == ["finished"]

    ui_process = start_command("ui", "--port", str(find_free_port()), env=environment, stderr=subprocess.DEVNULL)
    try:
        address = ui_process.stdout.readline().strip()
        wait_until(lambda: fetch_url(f"{address}/health"))
        assert fetch_url(f"{address}/api/2.0/mlflow/experiments/get-by-name?experiment_name=s")
    finally:
        kill_process_tree(ui_process)
        ui_process.stdout.close()


def test_error_names_ray_tmpdir_if_no_short_directory_is_writable(long_directory, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(long_directory))
    monkeypatch.setattr(session, "_SHORT_TEMP_DIRECTORIES", (str(long_directory / "absent"),))
    with (
        pytest.raises(InputError, match="set RAY_TMPDIR to a directory of at most 35 bytes"),
        session.open_ray_session(),
    ):
        pytest.fail("Ray started")
