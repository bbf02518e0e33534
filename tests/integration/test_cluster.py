"""Real clusters on loopback, and the file that describes one in a cloud."""

import json
import os
import shutil
from pathlib import Path

import pytest
from loopback_cluster import Cluster, kill_process_tree
from servers import fetch_url, run_mlflow_server
from support import (
    TOY,
    WALK,
    X_SPACE,
    assert_synced_to_mlflow,
    create_mlflow_client,
    list_mlflow_runs,
    read_training_log,
    run_command,
    run_sweep,
    snapshot_trials,
    start_command,
    wait_until,
)

from sweepyard.search import eventlog
from sweepyard.spaces.yaml_io import read_mapping

SPACE = "space.x={uniform: [-1, 1]}"


@pytest.fixture
def guarded_processes(guarded, monkeypatch):
    """Every Python process that the test starts refuses outbound calls, and none may have tried one."""
    for name in ("PYTHONPATH", "GUARD_LOG"):
        monkeypatch.setenv(name, guarded[name])
    yield
    assert "refused" not in Path(guarded["GUARD_LOG"]).read_text()


@pytest.mark.slow
def test_cluster_file_matches_rays_schema_and_exposes_no_public_port():
    import jsonschema
    import ray
    import yaml

    path = Path(__file__).parents[2] / "cluster.yaml"
    config = yaml.safe_load(path.read_text())
    jsonschema.validate(config, json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text()))
    assert config == read_mapping(path)
    assert "0.0.0.0" not in path.read_text()
    # Without a group of one's own for every kind of node, the launcher makes one that is open to all on port 22.
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in config["available_node_types"].values())
    assert "RAY_AUTH_MODE=token" in path.read_text()
    assert "~/.ray/auth_token" in config["file_mounts"]


@pytest.mark.slow
def test_sweep_on_three_nodes_shares_gpus_survives_a_node_and_reaches_a_server(
    guarded_processes, home, tmp_path, monkeypatch
):
    shutil.copy(TOY, tmp_path / "mine.py")
    with run_mlflow_server(tmp_path) as uri, Cluster() as cluster:
        nodes = [cluster.add_node("--num-cpus=2", "--num-gpus=1") for _ in range(2)]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        address_arguments = ("--address", cluster.address)
        environment = os.environ | cluster.environment
        unauthorized_result = run_command(
            "run", WALK, *address_arguments, env=environment | {"RAY_AUTH_TOKEN": "0" * 64}
        )
        assert unauthorized_result.returncode == 2
        assert "cluster's token" in unauthorized_result.stderr
        assert not home.exists()
        wait_until(lambda: fetch_url(f"{uri}/health"))

        settings = (
            "searcher=random",
            "scheduler=none",
            "trials=8",
            "epochs=6",
            "config.wait_at=4",
            "resources.gpu=0.5",
        )
        process = start_command("run", "mine.py:CHAIN", "name=s", SPACE, *settings, *address_arguments, env=environment)
        wait_until(
            lambda: process.poll() or len({words[3] for words in read_training_log() if words[0] == "Walk"}) == 4
        )
        assert process.poll() is None, process.stderr.read()
        assert sorted(nodes.index(node) for node, _ in cluster.list_workers()) == [0, 0, 1, 1]
        (tmp_path / "mine.py").unlink()
        kill_process_tree(nodes[0])
        (tmp_path / "go").touch()
        _, error_output = process.communicate(timeout=400)
        assert process.returncode == 0, error_output
        assert "will be retried" in error_output, error_output
        assert "View run" not in error_output, error_output
        sweep = eventlog.read_sweep(home / "s")
        assert_synced_to_mlflow(sweep)
        attached = [create_mlflow_client().list_artifacts(run.info.run_id) for run in list_mlflow_runs("s")]
        assert [file.path for files in attached for file in files] == ["report.html"]
        assert (
            cluster.environment["RAY_AUTH_TOKEN"]
            not in error_output + (home / "s" / "events" / "000001.jsonl").read_text()
        )
    expected = run_sweep(
        f"{TOY}:CHAIN", name="t", space=X_SPACE, searcher="random", scheduler="none", trials=8, epochs=6
    )
    assert [snapshot[:3] for snapshot in snapshot_trials(sweep)] == [
        snapshot[:3] for snapshot in snapshot_trials(expected)
    ]


@pytest.mark.slow
def test_detached_job_can_be_stopped_and_a_node_without_a_dependency_is_reported(
    guarded_processes, home, tmp_path, monkeypatch
):
    (tmp_path / "mine.py").write_text(TOY.read_text() + "\nassert 'SPARSE' not in os.environ, 'no such library here'\n")
    with Cluster(has_job_server=True) as cluster:
        cluster.add_node("--num-cpus=1")
        environment = os.environ | cluster.environment
        dashboard = f"http://127.0.0.1:{cluster.dashboard_port}"
        result = run_command(
            "run",
            "mine.py:WALK",
            "name=s",
            "epochs=999",
            "config.pause=0.3",
            "--detach",
            "--address",
            dashboard,
            env=environment,
        )
        assert (result.returncode, result.stdout) == (0, "s\n"), result.stderr
        assert "Ray job" in result.stderr, result.stderr
        wait_until(lambda: len(read_training_log()) > 1)
        assert json.loads(run_command("status", "s", "--json").stdout)["state"] == "running"
        assert run_command("stop", "s").returncode == 0
        assert [trial.status for trial in eventlog.read_sweep(home / "s").trials] == ["interrupted"]

        with monkeypatch.context() as patch:
            patch.setenv("SPARSE", "1")
            cluster.add_node("--num-cpus=1")
        refused_result = run_command("run", "mine.py:WALK", "name=t", "--address", cluster.address, env=environment)
        assert refused_result.returncode == 2
        assert "cannot load the method" in refused_result.stderr
        assert "no such library" in refused_result.stderr
        assert not (home / "t").exists()
        assert not list(home.glob(".probe*"))


@pytest.mark.slow
def test_sweep_detached_on_this_machine_outlives_its_command(home):
    result = run_command("run", WALK, "name=s", "epochs=8", "config.pause=0.2", "--detach")
    assert result.returncode == 0
    assert "driver.log" in result.stderr
    wait_until(lambda: "Next: sweepyard report s" in (home / "s" / "driver.log").read_text())
    assert eventlog.read_sweep(home / "s").is_complete()
    assert "not running" in run_command("stop", "s").stderr


@pytest.mark.slow
def test_unreachable_address_is_refused_immediately(home):
    from loopback_cluster import find_free_port

    result = run_command("run", WALK, "--address", f"127.0.0.1:{find_free_port()}")
    assert result.returncode == 2
    assert "cannot join" in result.stderr
    assert not home.exists()
