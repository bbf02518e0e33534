"""The real command, on real Ray and real MLflow."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support import (
    CHAIN,
    WALK,
    X_SPACE,
    assert_synced_to_mlflow,
    count_trainings,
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

pytestmark = pytest.mark.slow

SPACE = "space.x={uniform: [-1, 1]}"


def list_live_processes(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def test_signals_then_resume_give_the_uninterrupted_sweep_and_one_run_a_trial(home):
    arguments = ("run", WALK, "name=s", SPACE, "trials=7", "epochs=9", "concurrency=1", "config.pause=0.3")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        seen = len(read_training_log())
        process = start_command(*arguments)
        # Between the last rung and the end, so that the signal always meets a running trial.
        wait_until(
            lambda seen=seen: (
                len(read_training_log()) > seen and read_training_log()[-1][2] in ("epoch=4", "epoch=5", "epoch=6")
            )
        )
        processes = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole foreground group.
        os.killpg(process.pid, number) if number == signal.SIGINT else process.send_signal(number)
        _, error_output = process.communicate(timeout=120)
        wait_until(lambda processes=processes: not list_live_processes(processes))
        if number != signal.SIGKILL:
            assert process.returncode == 1
            assert "sweepyard resume s" in error_output
            assert "Traceback" not in error_output
        sweep = eventlog.read_sweep(home / "s")
        assert [trial.status for trial in sweep.trials].count("interrupted") == 1
        assert_synced_to_mlflow(sweep)
        arguments = ("resume", "s")

    finished = run_command(*arguments)
    assert finished.returncode == 0
    assert "7 trials ranked" in finished.stdout
    sweep = eventlog.read_sweep(home / "s")
    assert_synced_to_mlflow(sweep)
    assert len(read_training_log()) <= sum(trial.epoch for trial in sweep.trials) + 3
    assert snapshot_trials(sweep) == snapshot_trials(
        run_sweep(name="t", space=X_SPACE, trials=7, epochs=9, config={"pause": 0.3})
    )


def test_failures_lost_workers_and_divergence_do_not_stop_the_rest(home, tmp_path):
    options = ("config.fail_above=0.8", "config.nan_above=0.4", "config.exit_at=3", "scheduler=none")
    first = run_command(
        "run", WALK, "name=s", "searcher=grid", "space.x={grid: [0.1, 0.2, 0.3, 0.5]}", "concurrency=1", *options
    )
    assert first.returncode == 1
    assert "Trial 0 failed: RuntimeError: x is too large" in first.stderr
    assert "will be retried: its worker died" in first.stderr
    trials = json.loads(run_command("status", "s", "--json").stdout)["trials"]
    assert [trial["status"] for trial in trials] == ["failed", "finished", "finished", "finished", "diverged"]
    assert "toy.py" in trials[0]["traceback"]
    assert len({words[3] for words in read_training_log()}) == 2  # The worker that died, and one for all the rest.
    assert {words[4] for words in read_training_log()} == {
        f"threads={int(eventlog.read_sweep(home / 's').starts[0].cpu)}"
    }

    (tmp_path / "fixed").touch()
    assert run_command("resume", "s", "epochs=4").returncode == 0
    assert set(count_trainings("Walk").values()) == {1}
    assert [trial.epoch for trial in eventlog.read_sweep(home / "s").trials] == [2, 4, 4, 4, 2]
    assert_synced_to_mlflow(eventlog.read_sweep(home / "s"))


def test_concurrent_sweeps_train_every_stage_once(home):
    arguments = (
        SPACE,
        "space.left.x={grid: [0.9, 0.1]}",
        "trials=5",
        "config.right.pause=1",
        "resources.cpu=0.5",
        "concurrency=2",
    )
    processes = [start_command("run", CHAIN, f"name={name}", *arguments) for name in "st"]
    assert [(process.communicate(timeout=400), process.returncode)[1] for process in processes] == [0, 0]
    assert set(count_trainings("Left", "Right").values()) == {1}
    assert sum(count_trainings("Left", "Right", "Joint").values()) == 5 * 3

    stage_runs = {run.info.run_id: run for run in list_mlflow_runs("sweepyard stages: upstream of sweeps")}
    assert [run.info.status for run in stage_runs.values()] == ["FINISHED"] * 5
    for name in "st":
        sweep = eventlog.read_sweep(home / name)
        assert_synced_to_mlflow(sweep)
        for run in list_mlflow_runs(name):
            trial = sweep.trials[int(run.data.tags["sweepyard.trial"])]
            linked = run.data.tags["sweepyard.stage.left"]
            assert stage_runs[linked].data.tags["sweepyard.key"] == trial.stages["left"]
            assert linked in run.data.tags["mlflow.note.content"]


def test_python_api_runs_twice_in_a_process_and_leaves_it_as_it_was():
    code = f"""
import os, signal
from sweepyard import analysis, search
before = dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
frame = search.run({WALK!r}, {{"config.noise": 0}}, name="s", space={X_SPACE!r}, trials=2, concurrency=1)
assert sorted(frame["trial"]) == [0, 1]
assert frame["score"].is_monotonic_decreasing
assert len(search.resume("s", trials=3)) == len(analysis.status("s")) == 3
assert not [name for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_MODE") if name in os.environ]
assert before[1:] == (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=400)
    assert (process.returncode, process.stdout) == (0, ""), process.stderr


def test_trials_share_logical_gpus_on_the_callers_own_ray():
    code = f"""
import ray
from unittest import mock
from sweepyard import search
from sweepyard.search.backends.ray.session import open_ray_session
patched_init = lambda init=ray.init, **kwargs: init(num_cpus=4, num_gpus=1, **kwargs)
with mock.patch("ray.init", patched_init), open_ray_session():
    seen = []
    def watch(sweep, event):
        if event["event"] == "result":
            seen.append(1 - ray.available_resources().get("GPU", 0))
    overrides = {{"config.pause": 1, "resources.gpu": 0.5}}
    search.run({WALK!r}, overrides, name="s", space={X_SPACE!r}, trials=3, progress=watch)
    assert ray.is_initialized()
    assert max(seen) == 1, seen
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stderr
    start_event = eventlog.read_sweep(eventlog.find_sweep_directory("s")).starts[0]
    assert (start_event.concurrency, start_event.cpu, start_event.gpu) == (2, 2, 0.5)


def test_impossible_resources_are_refused_before_anything_is_written(home):
    process = run_command("run", WALK, "resources.cpu=100000")
    assert process.returncode == 2
    assert "no machine" in process.stderr
    assert not home.exists()


def test_pni_demo_shows_a_live_table_and_prints_the_top_five(home):
    screen, terminal = pty.openpty()
    process = start_command("run", "pni", "name=s", stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    terminal_chunks = []

    def read_terminal():
        try:
            while chunk := os.read(screen, 65536):
                terminal_chunks.append(chunk)
        except OSError:
            os.close(screen)

    threading.Thread(target=read_terminal, daemon=True).start()
    output, _ = process.communicate(timeout=400)
    assert process.returncode == 0
    assert "bundled demo data" in output
    assert re.findall(r"(?m)^ +(\d) +\d+", output) == list("12345")
    assert b"\x1b[2K" in b"".join(terminal_chunks)
    assert b"running" in b"".join(terminal_chunks)
    sweep = eventlog.read_sweep(home / "s")
    assert {trial.status for trial in sweep.trials} == {"finished", "pruned"}
    assert max(trial.best_results["robust_accuracy"].metrics["robust_accuracy"] for trial in sweep.trials) > 0.7
    assert_synced_to_mlflow(sweep)


def test_tamper_demo_beats_the_blind_predictor_offline_and_puts_its_pictures_in_mlflow(home, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    assert run_command("run", "tamper", "name=s", "trials=2", env=offline).returncode == 0
    best = json.loads(run_command("leaderboard", "s", "--format", "json").stdout)[0]
    assert best["metrics"]["tampered_ap"] > 2 * best["metrics"]["blind_tampered_ap"]
    by_loss = json.loads(run_command("leaderboard", "s", "--by", "regression_loss", "--format", "json").stdout)
    assert by_loss[0]["metrics"]["regression_loss"] < by_loss[1]["metrics"]["regression_loss"]
    run = next(run for run in list_mlflow_runs("s") if run.data.tags["sweepyard.trial"] == str(best["trial"]))
    image_path = Path(create_mlflow_client().download_artifacts(run.info.run_id, "boxes.png", str(tmp_path)))
    assert image_path.read_bytes() == (Path(best["weights"]).with_suffix(".pictures") / "boxes.png").read_bytes()


def test_defense_gan_demo_defends_and_a_second_sweep_trains_nothing_upstream(home):
    assert run_command("run", "defense-gan", "name=s").returncode == 0
    best = json.loads(run_command("leaderboard", "s", "--format", "json").stdout)[0]["metrics"]
    assert best["defended_accuracy"] > best["undefended_accuracy"]
    assert best["clean_accuracy"] > 0.8
    assert best["bpda_accuracy"] <= best["clean_accuracy"]
    assert run_command("run", "defense-gan", "name=t", "trials=1").returncode == 0
    assert [stage.status for stage in eventlog.read_sweep(home / "t").stages.values()] == ["cached"] * 3
