"""Generate the archives of `release-0.2.0/`, with the code of that release (commit baee1d7) on Python 3.11.

    git clone . /srv/example/release && git -C /srv/example/release checkout baee1d7
    python3.11 -m venv /srv/example/release/.venv
    /srv/example/release/.venv/bin/pip install -c /srv/example/release/constraints.txt /srv/example/release
    /srv/example/release/.venv/bin/python tests/stored/generate_samples.py [SAMPLE ...]

An archive holds `home/` with the sweep `sample` and its cache entries, `export/`, `images/`, and `expected.json`
with the values that the release computed. The absolute paths in it begin with /srv/example, which tests never create.
"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path
from unittest import mock

ROOT_DIRECTORY = Path("/srv/example")
STORED_DIRECTORY = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT_DIRECTORY / "release" / "tests"))
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import numpy as np  # noqa: E402
import torch  # noqa: E402
import yaml  # noqa: E402
from PIL import Image  # noqa: E402
from skimage import data  # noqa: E402
from support import Driver, command, create  # noqa: E402
from tiny import TINY  # noqa: E402

from sweepyard import analysis, search  # noqa: E402
from sweepyard.trainables import applying, load_method  # noqa: E402
from sweepyard.trainables.runner import Runner  # noqa: E402

SWEEP_NAME = "sample"
BUDGET = {"trials": 2, "epochs": 2}
EXTENDED_BUDGET = {"trials": 3, "epochs": 3}
COMMON_SETTINGS = BUDGET | {
    "name": SWEEP_NAME,
    "searcher": "random",
    "scheduler": "none",
    "validate_every": 1,
    "constraints": [],
    "concurrency": 1,
    "resources": {"cpu": 1},
}
USER_METHOD = {"method": "code/method.py:METHOD", "space": {"lr": {"loguniform": [0.05, 1]}}}
TUNE_TRAINABLE = {
    "method": "code/trainable.py:Parabola",
    "space": {"lr": {"uniform": [0.05, 0.3]}},
    "objectives": {"loss": "min"},
}
RUN_ON_RAY = ("pni", "user-method", "tune-trainable")
"""The samples that the real command writes. They have an MLflow store."""
CONFIG_OVERRIDES = {
    # In torch 2.14, the float32 backward pass of the ResNet at width 1/16 corrupts the heap.
    "cama": {name: TINY["cama"][name] | {"architecture": "vgg11"} for name in ("high", "low")},
}
ACTIVE_CHANNEL_COUNT = 8
MAX_DENSE_SIZE = 4000


def build_method_settings(method_name):
    """The tiny settings of a built-in method in float32, since bfloat16 results depend on the CPU."""
    *upstream_stages, swept_stage = load_method(method_name).stages
    config = TINY[method_name] | CONFIG_OVERRIDES.get(method_name, {})
    for stage in upstream_stages:
        if "precision" in stage.options.model_fields:
            config[stage.name] = config.get(stage.name, {}) | {"precision": "float32"}
    if "precision" in swept_stage.options.model_fields:
        config["precision"] = "float32"
    return {"method": method_name, "config": config}


SAMPLES = {name: build_method_settings(name) for name in TINY} | {
    "user-method": USER_METHOD,
    "tune-trainable": TUNE_TRAINABLE,
    "interrupted-user-method": USER_METHOD,
    "interrupted-defense-gan": build_method_settings("defense-gan"),
}


def sparsify_parameter(parameter):
    mask = torch.zeros_like(parameter)
    mask[:ACTIVE_CHANNEL_COUNT, :ACTIVE_CHANNEL_COUNT] = 1
    parameter.data.masked_fill_(mask == 0, 0)
    parameter.register_hook(lambda gradient: gradient.masked_fill(mask == 0, 0))


@contextlib.contextmanager
def train_sparsely():
    """Keep most channels of large layers at zero, so that the checkpoints of fixed-size networks compress well."""
    initialize_runner = Runner.__init__

    def initialize_sparse_runner(runner, job, device):
        initialize_runner(runner, job, device)
        modules = [part for part in runner.trainer.parts().values() if isinstance(part, torch.nn.Module)]
        for parameter in (parameter for module in modules for parameter in module.parameters()):
            if parameter.requires_grad and parameter.dim() > 1 and parameter.numel() > MAX_DENSE_SIZE:
                sparsify_parameter(parameter)

    with mock.patch.object(Runner, "__init__", initialize_sparse_runner):
        yield


def run_command(*arguments):
    process = command(*arguments)
    assert process.returncode == 0, process.stderr


def interrupt_sweep(sweep_directory):
    """Kill the driver after the checkpoint of the last trial's second epoch is written, before it is logged."""
    driver = Driver(sweep_directory)
    while len(driver.sweep.trials) < BUDGET["trials"] or not driver.sweep.trials[-1].results:
        driver.step()
    (runner,) = driver.runners.values()
    runner.step()
    driver.die()


def run_sweep(sample_name):
    settings = COMMON_SETTINGS | SAMPLES[sample_name]
    if sample_name in RUN_ON_RAY:
        Path("sweep.yaml").write_text(yaml.safe_dump(settings))
        run_command("run", "sweep.yaml")
        return
    sweep_directory = create(settings.pop("method"), settings)
    with train_sparsely() if sample_name in ("tamper", "cama", "face-privacy") else contextlib.nullcontext():
        if sample_name.startswith("interrupted"):
            interrupt_sweep(sweep_directory)
        else:
            Driver(sweep_directory).finish()


def describe_trials(sweep):
    return [
        {"params": trial.params, "status": trial.status, "metrics": [result.metrics for result in trial.results]}
        for trial in sweep.trials
    ]


def compute_resumed_trials(**budget):
    """Resume a copy of the home."""
    shutil.copytree("home", "home-copy")
    trials = describe_trials(Driver(Path("home-copy", SWEEP_NAME).resolve(), **budget).finish())
    shutil.rmtree("home-copy")
    return trials


def compute_tensor_norms(trainer):
    states = {name: part.state_dict() for name, part in trainer.parts().items() if isinstance(part, torch.nn.Module)}
    return {f"{part}/{name}": tensor.double().norm().item() for part in states for name, tensor in states[part].items()}


def apply_export():
    Path("images").mkdir()
    Image.fromarray(data.astronaut()[60:124, 190:254]).save("images/astronaut.png")
    return applying.apply(Path("export"), [Path("images")], Path("applied"), {})


def register_model():
    import mlflow

    run_command("export", SWEEP_NAME, "--out", "registered", "--register", "digits")
    shutil.rmtree("registered")
    (model_file,) = Path("home").rglob("MLmodel")
    torch.manual_seed(0)
    return mlflow.pyfunc.load_model(str(model_file.parent)).predict([Path("images/astronaut.png").read_bytes()])


def compute_expected_values(sample_name):
    leaderboard = analysis.leaderboard(SWEEP_NAME, top=None).drop(columns="weights")
    expected = {"leaderboard": json.loads(leaderboard.to_json(orient="records", double_precision=15))}
    if sample_name.startswith("interrupted"):
        return expected | {"resumed": compute_resumed_trials()}
    analysis.export(SWEEP_NAME, "export")
    expected["tensor_norms"] = compute_tensor_norms(search.restore(SWEEP_NAME))
    expected["rescore"] = search.rescore("export")
    expected["resumed"] = compute_resumed_trials(**EXTENDED_BUDGET)
    if sample_name != "tune-trainable":
        expected["apply"] = apply_export()
    if sample_name == "pni":
        run_command("audit", SWEEP_NAME, "--top", "2", "--seeds", "2")
        expected["audit"] = json.loads(analysis.audit(SWEEP_NAME).to_json(orient="records", double_precision=15))
        expected["predict"] = register_model()
    return expected


def write_archive(sample_directory, archive_path):
    def normalize_member(member):
        if Path(member.name).name in ("__pycache__", ".matplotlib"):
            return None
        member.uname = member.gname = ""
        return member

    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for path in sorted(sample_directory.iterdir()):
            if path.name not in ("code", "sweep.yaml"):
                archive.add(path, path.name, filter=normalize_member)


def generate_sample(sample_name):
    sample_directory = ROOT_DIRECTORY / sample_name
    shutil.rmtree(sample_directory, ignore_errors=True)
    shutil.copytree(STORED_DIRECTORY / "user_code", sample_directory / "code")
    os.chdir(sample_directory)
    os.environ["SWEEPYARD_HOME"] = str(sample_directory / "home")
    run_sweep(sample_name)
    expected = compute_expected_values(sample_name)
    expected["versions"] = {"python": sys.version.split()[0], "torch": torch.__version__, "numpy": np.__version__}
    Path("expected.json").write_text(json.dumps(expected, indent=1))
    write_archive(sample_directory, STORED_DIRECTORY / "release-0.2.0" / f"{sample_name}.tar.xz")
    os.chdir(ROOT_DIRECTORY)
    shutil.rmtree(sample_directory)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or SAMPLES:
        print(name, flush=True)
        generate_sample(name)
