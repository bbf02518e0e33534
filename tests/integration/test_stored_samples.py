"""What release 0.2.0 stored must open, and give the values that it computed. See stored/generate_samples.py.

Each sample is extracted to a new directory, so the paths of its home and of its method's file no longer exist.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import SweepHarness, run_command

from sweepyard import analysis, search

SAMPLES_DIRECTORY = (Path(__file__).parents[1] / "stored") / "release-0.2.0"
SWEEP_NAME = "sample"
BUILT_IN = ["pni", "defense-gan", "tamper", "cama", "face-privacy"]
APPLICABLE = [*BUILT_IN, "user-method"]
FINISHED = [*APPLICABLE, "tune-trainable"]
INTERRUPTED = ["interrupted-user-method", "interrupted-defense-gan"]
TIMING_METRICS = {"seconds_per_image"}
TOLERANCE = 1e-3
"""Relative and absolute, for the float32 kernels of other CPUs and torch versions."""
FACE_LOSS_TOLERANCE = 0.03
FACE_ACCURACY_TOLERANCE = 0.15
"""One more epoch of face-privacy amplifies rounding. Other CPU kernels change an accuracy by up to 0.1."""


@pytest.fixture(autouse=True)
def single_thread():
    """The samples were computed on one thread, and the order of a parallel sum changes its rounding."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def expected(sample_name, tmp_path):
    """Extract the sample into the working directory, whose `home/` is SWEEPYARD_HOME. Returns its expected values."""
    with tarfile.open(SAMPLES_DIRECTORY / f"{sample_name}.tar.xz") as archive:
        archive.extractall(tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def assert_matches(actual, expected, tolerance=TOLERANCE, path="value"):
    """Compare nested data. `actual` may have keys that `expected` lacks, which later releases have added."""
    if isinstance(expected, dict):
        for key in expected.keys() - TIMING_METRICS:
            assert key in actual, f"{path} lacks {key}"
            assert_matches(actual[key], expected[key], tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, expected_item in enumerate(expected):
            assert_matches(actual[index], expected_item, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance), path
    else:
        assert actual == expected, path


def assert_face_metrics_match(actual, expected):
    for name, expected_value in expected.items():
        tolerance = FACE_LOSS_TOLERANCE if name.endswith("_loss") else FACE_ACCURACY_TOLERANCE
        assert_matches(actual[name], expected_value, tolerance, name)


def convert_to_records(frame):
    return json.loads(frame.to_json(orient="records", double_precision=15))


def describe_trials(sweep):
    return [
        {"params": trial.params, "status": trial.status, "metrics": [result.metrics for result in trial.results]}
        for trial in sweep.trials
    ]


def read_curves():
    return convert_to_records(analysis.curves(SWEEP_NAME))


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", FINISHED + INTERRUPTED)
def test_leaderboard_has_the_stored_rows_and_points_to_the_moved_weights(expected, home):
    leaderboard = analysis.leaderboard(SWEEP_NAME, top=None)
    assert_matches(convert_to_records(leaderboard), expected["leaderboard"], tolerance=1e-12)
    for weights_path in map(Path, leaderboard["weights"]):
        assert weights_path.is_relative_to(home)
        assert weights_path.is_file()


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", APPLICABLE)
def test_restore_loads_the_weights_of_the_best_trial(expected):
    tensor_norms = {
        f"{part_name}/{tensor_name}": tensor.double().norm().item()
        for part_name, part in search.restore(SWEEP_NAME).parts().items()
        if isinstance(part, torch.nn.Module)
        for tensor_name, tensor in part.state_dict().items()
    }
    # Not a weight: the JSON of the recogniser's constructor arguments, in which people's names are now redacted.
    expected["tensor_norms"].pop("model/recogniser.facts", None)
    assert_matches(tensor_norms, expected["tensor_norms"], tolerance=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", FINISHED)
def test_rescore_of_the_stored_export_gives_the_stored_metrics(expected):
    assert_matches(search.rescore("export"), expected["rescore"])


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", FINISHED)
def test_rescore_of_a_new_export_gives_the_stored_metrics(expected):
    metadata = analysis.export(SWEEP_NAME, "new-export")
    assert metadata["trial"] == expected["leaderboard"][0]["trial"]
    assert_matches(search.rescore("new-export"), expected["rescore"])


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", APPLICABLE)
def test_apply_gives_the_stored_results_and_images(expected, cli):
    exit_status, _, error_text = cli("apply", "export", "images", "--out", "results")
    assert exit_status == 0, error_text
    assert_matches(json.loads(Path("results/results.json").read_text()), expected["apply"])
    for expected_path in Path("applied").glob("*.png"):
        expected_pixels = np.asarray(Image.open(expected_path), float)
        actual_pixels = np.asarray(Image.open(Path("results", expected_path.name)), float)
        assert actual_pixels.shape == expected_pixels.shape
        assert np.abs(actual_pixels - expected_pixels).mean() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", FINISHED)
def test_resume_with_more_epochs_and_trials_continues_the_stored_trials(sample_name, expected, home):
    stored_curves = read_curves()
    *continued_trials, new_trial = describe_trials(SweepHarness(home / SWEEP_NAME, trials=3, epochs=3).run_to_end())
    *expected_continued_trials, expected_new_trial = expected["resumed"]
    if sample_name == "face-privacy":
        for trial, expected_trial in zip(continued_trials, expected_continued_trials, strict=True):
            assert_face_metrics_match(trial["metrics"].pop(), expected_trial["metrics"].pop())
    assert_matches(continued_trials, expected_continued_trials)
    if sample_name in BUILT_IN:
        # A new trial starts from the current initialization and upstream stages of a built-in method.
        expected_new_trial["metrics"] = [{}, {}, {}]
    assert_matches(new_trial, expected_new_trial)
    old_curves = [row for row in read_curves() if row["trial"] < 2 and row["epoch"] <= 2]
    assert_matches(old_curves, stored_curves, tolerance=0)


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", INTERRUPTED)
def test_resume_finishes_the_interrupted_trial(expected, home):
    assert list(analysis.status(SWEEP_NAME)["status"]) == ["finished", "interrupted"]
    assert_matches(describe_trials(SweepHarness(home / SWEEP_NAME).run_to_end()), expected["resumed"])


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", ["user-method"])
def test_resume_command_runs_the_stored_copy_of_a_method_on_ray(expected):
    process = run_command("resume", SWEEP_NAME, "trials=3", "epochs=3")
    assert process.returncode == 0, process.stderr
    expected_curves = [metrics for trial in expected["resumed"] for metrics in trial["metrics"]]
    assert_matches(read_curves(), expected_curves)


@pytest.mark.parametrize("sample_name", ["pni"])
def test_audit_table_has_the_stored_rows(expected):
    assert_matches(convert_to_records(analysis.audit(SWEEP_NAME)), expected["audit"], tolerance=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("sample_name", ["pni"])
def test_registered_model_predicts_the_stored_result(expected, home):
    import mlflow

    (model_file,) = home.rglob("MLmodel")
    torch.manual_seed(0)
    model = mlflow.pyfunc.load_model(str(model_file.parent))
    assert_matches(model.predict([Path("images/astronaut.png").read_bytes()]), expected["predict"])
