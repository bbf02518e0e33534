"""What must hold for every built-in method: exact resumption, audit, report, export and apply."""

import json
import subprocess
import sys

import numpy as np
import pytest
from browser import check_page_and_count_images
from PIL import ExifTags, Image
from skimage import data
from support import create_sweep, run_audit, run_sweep, run_with_crashes, snapshot_trials
from tiny import TINY

from sweepyard import analysis
from sweepyard.search.state.ranking import get_best_trial
from sweepyard.trainables.data.datasets import DataRef

pytestmark = pytest.mark.slow

SWEEP = {"trials": 3, "epochs": 3, "grace": 1, "constraints": []}
STRONG = {
    "pni": {"apgd_accuracy", "transfer_accuracy", "curve_accuracy.x2"},
    "defense-gan": {"bpda_accuracy"},
    "tamper": {"tampered_ap.jpeg50", "tampered_ap.scale0.5"},
    "cama": {"jpeg_targeted_success", "outdist_targeted_success"},
    "face-privacy": {"attacker_accuracy", "unseen_attacker_accuracy", "identity_accuracy"},
}
PREDICTION_KEYS = {
    "pni": "confidence",
    "defense-gan": "undefended_label",
    "tamper": "boxes",
    "cama": "target",
    "face-privacy": "output",
}


@pytest.fixture(scope="module", params=TINY)
def sweep(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEPYARD_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setattr(DataRef, "test", lambda self: pytest.fail("a search has read the test set"))
        return run_sweep(request.param, config=TINY[request.param], **SWEEP)


def test_sweep_that_keeps_crashing_equals_one_that_does_not(sweep):
    assert {trial.status for trial in sweep.trials} == {"finished", "pruned"}
    assert snapshot_trials(
        run_with_crashes(create_sweep(sweep.plan.method, config=TINY[sweep.plan.method], **SWEEP))
    ) == snapshot_trials(sweep)


def test_audit_has_the_strong_scores_and_the_report_draws_them(sweep, tmp_path):
    view = run_audit(sweep)
    assert STRONG[sweep.plan.method] | set(sweep.plan.objectives) <= set(view.metrics)
    assert all(len(item.list_scores(sweep.plan.objective)) == 2 for item in view.finalists)
    page = analysis.report(sweep.directory, out=tmp_path / "report.html")
    text = page.read_text()
    image_count = page.read_text().count("data:image/png")
    assert "Audit of s" in text
    assert "bundled demo data" in text
    assert image_count == 1
    assert check_page_and_count_images(page) >= 4


def test_export_gives_its_score_in_a_fresh_process_and_runs_on_photos(sweep, tmp_path, cli):
    assert cli("export", sweep.directory, "--out", "model")[0] == 0
    stored = {path.stem for path in (tmp_path / "model").rglob("*.safetensors")}
    assert not stored & {"examiner", "stylise", "fgsm"}
    assert "Validation scores" in (tmp_path / "model/README.md").read_text()
    code = "import json; from sweepyard import search; print(json.dumps(search.rescore('model')))"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    metrics = json.loads(process.stdout)
    assert metrics == {name: get_best_trial(sweep).result.metrics[name] for name in metrics}
    assert set(sweep.plan.objectives) <= set(metrics)

    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "Secret Camera"
    exif[ExifTags.Base.Orientation] = 6
    (tmp_path / "in" / "sub").mkdir(parents=True)
    Image.fromarray(data.astronaut()[:90, :130]).save(
        tmp_path / "in" / "é 1.JPG", exif=exif, comment="Secret", icc_profile=b"Secret"
    )
    Image.fromarray(data.camera()[:70, :70].astype(np.uint16) * 257).save(tmp_path / "in" / "sub" / "grey.png")
    before = (tmp_path / "in" / "é 1.JPG").read_bytes()
    status, output, _ = cli("apply", "model", "in", "--out", "out")
    records = json.loads(output)
    assert status == 0
    assert [item["input"] for item in records] == ["sub/grey.png", "é 1.JPG"]
    assert all(PREDICTION_KEYS[sweep.plan.method] in item for item in records)
    assert not any(b"Secret" in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))
    if sweep.plan.method in ("cama", "tamper"):
        assert Image.open(tmp_path / "out" / records[1]["output"]).size == (90, 130)
    assert cli("apply", "model", "in", "--out", "in")[0] == 2
    assert (tmp_path / "in" / "é 1.JPG").read_bytes() == before
