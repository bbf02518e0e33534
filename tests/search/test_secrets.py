"""A credential in `config` reaches the trial and nothing that people share."""

import hashlib
import json
import os
import pickle
import stat
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SweepHarness, build_plan, create_sweep, run_command, run_sweep
from user_methods import TRAINABLES, TWO_OBJECTIVES_SWEEP, list_losses, write_file, write_sum_method

from sweepyard import analysis, search
from sweepyard.spaces import InputError
from sweepyard.trainables.storage import checkpoint
from sweepyard.trainables.utils import secret_references
from sweepyard.trainables.utils.secret_references import protect_credentials, resolve_references

API_KEY = "sk-FAKE-1234567890"
DATABASE_URL = "postgresql://me:FAKEpw12345@db/x"
LEAKING_TRAINABLE = """
import hashlib, json, logging, pickle, subprocess, tempfile
from pathlib import Path
from ray import tune

def train(config):
    print("config:", config)
    logging.getLogger("user").error("connecting to %s", config["db"])
    subprocess.run(["echo", config["api_key"]])
    secrets = json.dumps([config["api_key"], config["db"], config["other"]])
    digest = int(hashlib.sha256(secrets.encode()).hexdigest()[:8], 16)
    start = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as directory:
            start, saved_config = pickle.loads(Path(directory, "state.pkl").read_bytes())
        assert saved_config == config
    for epoch in range(start + 1, 9):
        if config["lr"] > 0.5 and epoch == 2:
            raise RuntimeError(f"cannot log in with {config}")
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "state.pkl").write_bytes(pickle.dumps((epoch, config)))
            tune.report({"acc": epoch, "digest": digest}, checkpoint=tune.Checkpoint.from_directory(directory))
"""


def list_files_containing(text, *directories):
    paths = [path for directory in directories for path in Path(directory).rglob("*") if path.is_file()]
    return [str(path) for path in paths if text.encode() in path.read_bytes()]


def forget_known_secrets():
    """Put this process in the state of a later command."""
    secret_references._known_values.clear()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, "FAKEvalue") for name in ("api_key", "apiKey", "OPENAI_API_KEY", "wandb-api-key", "client_secret")],
        *[(name, "FAKEvalue") for name in ("password", "db/passwd", "hf_token", "token", "github_token", "authToken")],
        ("aws_secret_access_key", "FAKE/value+1"),
        ("wandb_key", "FAKE0123456789abcdef"),
        ("database", {"host": "db", "password": "FAKE pass word"}),
        ("credentials", {"user": "me", "pass": "FAKE1234"}),
        ("db", DATABASE_URL),
        ("db", "redis://:FAKE@pw@db:6379/0"),
        ("db", "host=db password=FAKE1 user=me"),
        ("urls", ["https://host/data?page=1&token=FAKE1"]),
        ("headers", {"Authorization": "Bearer FAKE.abc.123456"}),
        ("arguments", f"--key {API_KEY} --fast"),
    ],
)
def test_credentials_are_replaced_by_references_that_resolve_to_them(name, value):
    protected = protect_credentials({name: value})
    assert "FAKE" not in json.dumps(protected)
    assert resolve_references(protected) == {name: value}
    assert protect_credentials(protected) == protected


@pytest.mark.parametrize(
    "config",
    [
        {"max_tokens": 512, "pad_token": "<|endoftext|>", "tokenizer": "bert-base-uncased", "eos_token": "endoftext"},
        {"decoder_start_token": "en_XX_start", "token_dropout": 0.1, "use_auth_token": True, "num_tokens": "1024"},
        {"sort_key": "val_loss2", "key": "encoder.layer10", "pass": "backward", "secret_size": 100, "api_key": None},
        {"url": "https://host:8080/a@b?page=2", "repository": "ssh://git@host/x", "task": "mask-rcnn-with-a-long-name"},
        {"model_args": "pad_token=eos,max_tokens=5", "author": "a name", "password_length": "12"},
    ],
)
def test_other_options_are_left_as_they_are(config):
    assert protect_credentials(config) == config


@given(st.text(min_size=1).filter(lambda text: "${env:" not in text and not text.startswith("/")) | st.integers())
def test_any_password_is_hidden_and_reaches_the_trial_with_its_type(password):
    protected = protect_credentials({"password": password})
    assert secret_references.REFERENCE.fullmatch(protected["password"])
    assert resolve_references(protected) == {"password": password}


def test_reference_is_resolved_for_the_trial_and_stored_unresolved(monkeypatch, tmp_path):
    monkeypatch.setenv("CORPUS_KEY", "FAKE-value")
    address = write_sum_method(upstream="self.options.api_key == 'Bearer FAKE' + '-value'")
    sweep = run_sweep(address, config={"up.api_key": "Bearer ${env:CORPUS_KEY}"})
    assert list_losses(sweep) == [[1, 1]]
    assert sweep.plan.config["up.api_key"] == "Bearer ${env:CORPUS_KEY}"
    assert list_files_containing("FAKE-value", tmp_path, os.environ["XDG_STATE_HOME"]) == []
    monkeypatch.delenv("CORPUS_KEY")
    assert analysis.export("s", "model")["metrics"] == {"loss": 1}
    with pytest.raises(InputError, match=r"up\.api_key needs the environment variable CORPUS_KEY"):
        search.resume("s", epochs=3)
    with pytest.raises(InputError, match="CORPUS_KEY, which is not set"):
        build_plan(address, config={"up.api_key": "${env:CORPUS_KEY}"})


def test_cache_key_follows_the_value_of_a_reference(monkeypatch):
    address = write_sum_method(upstream="len(self.options.api_key)")
    for name, value, expected_status in [("a", "x", "finished"), ("b", "x", "cached"), ("c", "xyz", "finished")]:
        monkeypatch.setenv("VALUE", value)
        sweep = run_sweep(address, name=name, epochs=1, config={"up.api_key": "${env:VALUE}"})
        assert list_losses(sweep) == [[len(value)]]
        assert [stage.status for stage in sweep.stages.values()] == [expected_status]


def test_literal_is_saved_privately_outside_the_home_for_later_commands(tmp_path, cli):
    address = write_sum_method(upstream="len(self.options.api_key)")
    store = Path(os.environ["XDG_STATE_HOME"], "sweepyard", "secrets")
    assert "FAKE" not in cli("run", address, f"config.up.api_key={API_KEY}", "--dry-run")[1]
    assert not store.exists()
    directory = create_sweep(address, config={"up.api_key": API_KEY})
    forget_known_secrets()
    assert list_losses(SweepHarness(directory).run_to_end()) == [[18, 18]]
    assert list_files_containing("FAKE", tmp_path) == []
    (path,) = store.iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert stat.S_IMODE(store.stat().st_mode) == 0o700


def test_searched_and_default_credentials_are_hidden_too(tmp_path):
    address = write_sum_method(upstream="len(self.options.api_key)")
    Path("m.py").write_text(Path("m.py").read_text().replace('api_key: str = ""', f'api_key: str = "{API_KEY}"'))
    space = {"up.api_key": {"grid": ["FAKE-first", "FAKE-the-second"]}}
    sweep = run_sweep(address, space=space, searcher="grid", epochs=1)
    assert list_losses(sweep) == [[18], [10], [15]]
    forget_known_secrets()
    analysis.export("s", "model", trial=0)
    assert search.rescore("model") == {"loss": 18}
    assert sorted(list_files_containing("FAKE", ".")) == ["home/s/code.json", "m.py"]


def test_secret_in_a_checkpoint_is_masked_on_disk_and_restored_on_load():
    protect_credentials({"api_key": API_KEY})
    state = {"config": {"key": API_KEY}, "file": pickle.dumps({"key": API_KEY, "step": 1})}
    checkpoint.write_checkpoint(Path("c.safetensors"), {"model": state}, {})
    assert list_files_containing("FAKE", ".") == []
    assert checkpoint.read_checkpoint(Path("c.safetensors")) == {"model": state}
    forget_known_secrets()
    assert pickle.loads(checkpoint.read_checkpoint(Path("c.safetensors"))["model"]["file"]) == {
        "key": "*" * 18,
        "step": 1,
    }


def test_sweep_that_stored_a_literal_credential_shows_and_exports_none(cli, monkeypatch):
    write_file("t.py", TRAINABLES)
    with monkeypatch.context() as patch:  # As record format 2 was written.
        patch.setattr(secret_references, "create_reference", lambda value: value)
        patch.setattr("sweepyard.trainables.execution.reports.redact_credentials", lambda text: text)
        run_sweep("t.py:two_objectives", config={"api_key": API_KEY, "db": DATABASE_URL}, **TWO_OBJECTIVES_SWEEP)
    assert "home/s/events/000001.jsonl" in list_files_containing("FAKE", "home")
    analysis.export("s", "shared/model")
    analysis.report("s", out="shared/report.html")
    write_file("shared/status.json", cli("status", "s", "--json")[1])
    write_file("shared/leaderboard.csv", cli("leaderboard", "s", "--format", "csv")[1])
    assert list_files_containing("FAKE", "shared") == []


def test_invalid_credential_is_not_echoed(cli):
    address = write_sum_method()
    status, _, error_output = cli("run", address, f"config.x={DATABASE_URL}", "--dry-run")
    assert status == 2
    assert "postgresql://me:***@db/x" in error_output


def test_detached_cluster_job_refuses_a_literal_credential(cli, home):
    arguments = [write_sum_method(), f"config.up.api_key={API_KEY}", "--detach", "--address", "http://127.0.0.1:1"]
    status, _, error_output = cli("run", *arguments)
    assert status == 2
    assert "${env:NAME}" in error_output
    assert not home.exists()


@pytest.mark.slow
def test_no_secret_reaches_any_output_of_a_real_sweep(tmp_path, monkeypatch):
    write_file("t.py", LEAKING_TRAINABLE)
    ray_directory = tempfile.TemporaryDirectory(dir="/tmp")
    monkeypatch.setenv("OTHER", "FAKE-from-the-environment")
    monkeypatch.setenv("RAY_TMPDIR", ray_directory.name)
    config = [f"config.api_key={API_KEY}", f"config.db={DATABASE_URL}", "config.other=${env:OTHER}"]
    settings = ["name=s", "objectives={acc: max}", "space.lr={grid: [0.1, 0.9]}", "epochs=2", "concurrency=1"]
    steps = [
        (["run", "t.py:train", "searcher=grid", *settings, *config], 1),
        (["resume", "s", "epochs=3"], 1),
        (["export", "s", "--out", "model"], 0),
        (["report", "s"], 0),
    ]
    for arguments, expected_status in steps:
        process = run_command(*arguments)
        assert process.returncode == expected_status, process.stderr
        assert "FAKE" not in process.stdout + process.stderr
    expected_digest = hashlib.sha256(json.dumps([API_KEY, DATABASE_URL, os.environ["OTHER"]]).encode()).hexdigest()
    assert json.loads(Path("model/export.json").read_text())["metrics"] == {
        "acc": 3,
        "digest": int(expected_digest[:8], 16),
    }
    assert (tmp_path / "home" / "mlflow.db").is_file()
    with ray_directory:
        assert list_files_containing("connecting to postgresql://me:***@db/x", ray_directory.name)
        assert list_files_containing("FAKE", tmp_path, ray_directory.name) == []
