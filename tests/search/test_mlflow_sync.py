import json
import shutil
import socket

import pytest
from PIL import Image
from support import (
    TOY,
    X_SPACE,
    SweepHarness,
    assert_synced_to_mlflow,
    create_mlflow_client,
    create_sweep,
    list_mlflow_runs,
    run_sweep,
)
from user_methods import flip_bit, write_sum_method

from sweepyard.search.tracking.mlflow_sync import MlflowSynchronizer

pytestmark = pytest.mark.slow

SWEEP = {"space": X_SPACE, "trials": 4, "epochs": 4, "config": {"nan_above": 0.8}}


def test_runs_hold_curves_best_scores_and_provenance(home):
    sweep = run_sweep(space=X_SPACE, trials=2, epochs=450, config={"noise": 0.3}, scheduler="none", seed=7)
    MlflowSynchronizer(home).update(sweep)
    assert_synced_to_mlflow(sweep)
    run = next(run for run in list_mlflow_runs("s") if run.data.tags["sweepyard.trial"] == "1")
    best = max(sweep.trials[1].results, key=lambda result: result.metrics["score"])
    assert run.data.metrics["best_score"] == best.metrics["score"] != run.data.metrics["score"]
    assert float(run.data.params["x"]) == sweep.trials[1].params["x"]
    tags = {"best_epoch": str(best.epoch), "seed": "7", "version.torch": "x", "data_fingerprint": ""}
    assert {name: run.data.tags[f"sweepyard.{name}"] for name in tags} == tags


def test_sync_that_fails_mid_batch_is_completed_by_the_next(home, monkeypatch):
    """Even if the metrics of a batch were stored and the tag that says so was not."""
    harness = SweepHarness(create_sweep(**SWEEP))
    while not harness.controller.is_done():
        harness.run_epoch()
        failing_synchronizer = MlflowSynchronizer(home)

        def log_batch_without_tags(
            run_id, metrics, params, tags, log_batch=failing_synchronizer.client.log_batch, **options
        ):
            log_batch(run_id, metrics, params, **options)
            raise ConnectionError

        monkeypatch.setattr(failing_synchronizer.client, "log_batch", log_batch_without_tags)
        with pytest.raises(ConnectionError):
            failing_synchronizer.update(harness.sweep)
    sweep = harness.run_to_end()
    MlflowSynchronizer(home).update(sweep)
    assert sweep.trials[0].status == "diverged"
    assert_synced_to_mlflow(sweep)


def test_rewound_trial_gets_a_new_run_with_its_new_curve(home, monkeypatch):
    monkeypatch.setenv("OFFSET", "0")
    sweep = run_sweep(write_sum_method(offset="float(os.environ['OFFSET'])"))
    synchronizer = MlflowSynchronizer(home)
    synchronizer.update(sweep)
    flip_bit(sweep.get_checkpoint_path(sweep.trials[0], 1))
    monkeypatch.setenv("OFFSET", "5")
    sweep = SweepHarness(sweep.directory).run_to_end()
    synchronizer.update(sweep)
    MlflowSynchronizer(home).update(sweep)
    assert_synced_to_mlflow(sweep)
    assert [run.data.metrics["best_loss"] for run in list_mlflow_runs("s")] == [6]


def test_concurrent_synchronizers_create_one_run_per_trial(home):
    harness = SweepHarness(create_sweep(**SWEEP))
    synchronizers = [MlflowSynchronizer(home), MlflowSynchronizer(home)]
    while not harness.controller.is_done():
        harness.run_epoch()
        synchronizers.reverse()
        for synchronizer in synchronizers:
            synchronizer.update(harness.sweep)
    synchronizers[0].update(sweep := harness.run_to_end())
    assert_synced_to_mlflow(sweep)


def test_best_epoch_image_is_uploaded_and_artifact_errors_do_not_block_runs(home, tmp_path, monkeypatch):
    sweep = run_sweep(
        f"{TOY}:DRAWING", space=X_SPACE, trials=3, epochs=8, config={"noise": 0.2}, seed=1, scheduler="none"
    )
    broken = MlflowSynchronizer(home)
    monkeypatch.setattr(broken.client, "log_artifacts", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        broken.update(sweep)
    assert_synced_to_mlflow(sweep)
    MlflowSynchronizer(home).update(sweep)
    assert any(trial.best_results["score"].epoch < 8 for trial in sweep.trials)
    for run in list_mlflow_runs("s"):
        trial = sweep.trials[int(run.data.tags["sweepyard.trial"])]
        with Image.open(
            create_mlflow_client().download_artifacts(run.info.run_id, "height.png", str(tmp_path))
        ) as image:
            assert image.getpixel((0, 0)) == round(100 * abs(trial.best_results["score"].metrics["score"]))
        assert len(list(sweep.get_trial_directory(trial).glob("*.pictures"))) == len(
            {trial.best_results["score"].epoch, 8}
        )


def test_deleted_and_unrelated_experiments_are_not_modified(home):
    first = run_sweep(**SWEEP)
    MlflowSynchronizer(home).update(first)
    shutil.rmtree(first.directory)
    second = run_sweep(**SWEEP | {"trials": 2})
    synchronizer = MlflowSynchronizer(home)
    synchronizer.update(second)
    assert "'s (2)'" in synchronizer.notice
    assert len(list_mlflow_runs("s")) == 4
    assert_synced_to_mlflow(second, "s (2)")
    create_mlflow_client().delete_experiment(create_mlflow_client().get_experiment_by_name("s (2)").experiment_id)
    MlflowSynchronizer(home).update(second)
    assert create_mlflow_client().get_experiment_by_name("s (2)").lifecycle_stage == "deleted"
    assert_synced_to_mlflow(second, "s (3)")


def test_sync_reports_an_absent_server_without_its_password_then_builds_the_local_store(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("SWEEPYARD_HOME", str(tmp_path / "odd é 100%41?#"))
    sweep = run_sweep(**SWEEP)
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}")
        status, _, error_output = cli("sync", "s")
        assert status == 1
        assert "failed to sync sweep 's' to MLflow" in error_output
        assert "hunter2" not in error_output
        assert "hunter2" not in cli("ui")[1]
    assert cli("sync", "s")[0] == 0
    assert [path.name for path in tmp_path.iterdir() if path.name != "notes"] == ["odd é 100%41?#"]
    assert (sweep.directory.parent / "mlflow.db").is_file()
    assert_synced_to_mlflow(sweep)


def test_export_registers_as_a_model_that_mlflow_loads_without_pickles(home, tmp_path, cli):
    import mlflow
    from tiny import TINY

    run_sweep("pni", config=TINY["pni"] | {"noise": "none"}, trials=1, epochs=1)
    status, _, error_output = cli("export", "s", "--out", "model", "--register", "digits")
    assert status == 0, error_output
    assert "models:/digits/1" in error_output, error_output
    Image.effect_noise((8, 8), 60).save("a.png")
    expected = json.loads(cli("apply", "model", "a.png", "--out", "out")[1])[0]
    shutil.rmtree(tmp_path / "model")
    (model_file,) = (home / "mlflow-artifacts").rglob("MLmodel")
    assert create_mlflow_client().get_model_version("digits", "1").name == "digits"
    assert not list(model_file.parent.rglob("*.pkl"))
    (prediction,) = mlflow.pyfunc.load_model(str(model_file.parent)).predict([(tmp_path / "a.png").read_bytes()])
    assert prediction | {"input": "a.png"} == expected
