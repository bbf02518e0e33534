"""No person's name appears in the shareable outputs of a face sweep."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import build_plan, run_sweep
from test_leakage import write_image, write_people
from tiny import FACES

from sweepyard import analysis, search
from sweepyard.spaces import InputError
from sweepyard.trainables import Context
from sweepyard.trainables.methods.face_privacy import METHOD
from sweepyard.trainables.methods.face_privacy.data import open_data
from sweepyard.trainables.methods.face_privacy.faces import FacePreparer
from sweepyard.trainables.methods.face_privacy.networks import FaceClassifier
from sweepyard.trainables.methods.face_privacy.options import FacesOptions
from sweepyard.trainables.methods.face_privacy.pseudonyms import pseudonymize_identity, resolve_identities
from sweepyard.trainables.methods.face_privacy.redaction import redact_data_directory, redact_state
from sweepyard.trainables.training.modules import load_constructor_arguments, load_network, store_constructor_arguments

NAMES = ["Alice Zed", "Berta Zed", "Carl Zed"]
SHAPE = {"trunk": "small", "stages": 4, "head": "linear", "both_ways": False}


def build_release_0_2_recogniser():
    recogniser = FaceClassifier(SHAPE, 32, NAMES, identities=True)
    store_constructor_arguments(recogniser, shape=SHAPE, size=32, labels=NAMES, identities=True)
    return recogniser.eval()


def test_redact_state_removes_names_and_keeps_predictions_and_attributes():
    recogniser = build_release_0_2_recogniser()
    discriminator = FaceClassifier(SHAPE, 32, ["Male"], identities=False)
    joint_state = torch.nn.ModuleDict({"recogniser": recogniser}).state_dict()
    parts = {"model": joint_state, "alone": recogniser.state_dict(), "discriminator": discriminator.state_dict()}
    redacted = redact_state(parts)
    assert load_constructor_arguments(redacted["alone"])["labels"] == ["person 1", "person 2", "person 3"]
    assert torch.equal(redacted["model"]["recogniser.facts"], redacted["alone"]["facts"])
    assert load_constructor_arguments(redacted["discriminator"])["labels"] == ["Male"]
    assert load_constructor_arguments(parts["alone"])["labels"] == NAMES
    faces = torch.randn(2, 3, 32, 32)
    assert torch.equal(load_network(FaceClassifier, redacted["alone"]).eval()(faces), recogniser(faces))
    assert all(METHOD.get_stage(name).redact_state for name in ("recogniser", "joint"))


def test_a_recogniser_of_release_0_2_loses_its_names_when_loaded():
    recogniser = load_network(FaceClassifier, build_release_0_2_recogniser().state_dict())
    assert load_constructor_arguments(recogniser.state_dict())["labels"] == ["person 1", "person 2", "person 3"]


@given(st.lists(st.text("abAB -_é", min_size=1).map("Zed {}x".format), min_size=1, max_size=6, unique=True))
def test_pseudonyms_hold_no_name_and_resolve_to_the_exact_spelling(names):
    pseudonyms = FacesOptions(identities=names).identities
    assert "Zed" not in "".join(pseudonyms)
    assert FacesOptions(identities=pseudonyms).identities == pseudonyms
    assert resolve_identities(pseudonyms, names) == names


def test_identities_match_in_any_letter_case_and_numbers_stay():
    identities = (pseudonymize_identity("alice zed"), pseudonymize_identity("02880"))
    assert identities[1] == "02880"
    assert resolve_identities(identities, [*NAMES, "2880"]) == ["Alice Zed", "2880"]


def test_a_plan_holds_no_name(tmp_path):
    root = write_people(tmp_path / "people", dict.fromkeys(NAMES, 4))
    plan = build_plan("face-privacy", preset="demo", data={"root": root}, config={"faces": {"identities": NAMES}})
    assert "Zed" not in repr(plan)


def test_the_error_of_a_job_holds_no_name(tmp_path):
    root = write_people(tmp_path / "people", dict.fromkeys(NAMES, 4))
    context = Context(data=open_data(None, root), device=torch.device("cpu"), seed=0, epochs=1)
    write_image(root / "Alice Zed" / "0.jpg", 99)
    with pytest.raises(InputError, match="the face data has changed") as error:
        FacePreparer(FacesOptions(attributes=("Male",)), context).prepare()
    assert "Zed" not in str(error.value)
    assert error.value.__suppress_context__


def test_a_name_in_the_data_directory_is_redacted(tmp_path):
    root = write_people(tmp_path / "alice_zed and friends" / "2026", dict.fromkeys([*NAMES, "2026", "end"], 1))
    assert redact_data_directory(str(root)) == str(tmp_path / "redacted" / "2026")
    neutral_root = write_people(tmp_path / "friends", dict.fromkeys([*NAMES, "end"], 1))
    assert redact_data_directory(str(neutral_root)) == str(neutral_root)


@pytest.mark.slow
def test_checkpoints_event_log_and_export_hold_no_name(tmp_path, home):
    root = write_people(tmp_path / "people", dict.fromkeys(NAMES, 4))
    config = FACES | {"faces": {"identities": NAMES[:2], "attributes": ["Male"]}}
    sweep = run_sweep("face-privacy", preset="demo", data={"root": root}, config=config, trials=1, epochs=1)
    analysis.export("s", "model")
    paths = [*Path("model").rglob("*"), *(home / "s").rglob("*"), *home.rglob("*.safetensors")]
    assert [path for path in paths if path.is_file() and b" Zed" in path.read_bytes()] == []
    assert search.rescore("model")["recognition"] == sweep.trials[0].results[0].metrics["recognition"]
