"""Every stage on a GPU. These tests require torch, but neither Ray nor MLflow."""

import json

import pytest
import skimage.data
import support
import torch
from PIL import Image
from support import run_stage
from tiny import TINY

from sweepyard import analysis, search
from sweepyard.search.state.status import Status
from sweepyard.trainables import Context, Product
from sweepyard.trainables.execution.reports import OUT_OF_MEMORY, FailureCause, FailureReport
from sweepyard.trainables.inference.export_reader import Export
from sweepyard.trainables.methods.defense_gan.classifier_trainer import ClassifierTrainer
from sweepyard.trainables.methods.defense_gan.latent_search import project_images
from sweepyard.trainables.methods.defense_gan.networks import FrozenGenerator, Generator
from sweepyard.trainables.methods.defense_gan.options import ClassifierOptions, SearchOptions
from sweepyard.trainables.methods.pni.options import PniOptions
from sweepyard.trainables.methods.pni.trainer import PniTrainer
from sweepyard.trainables.methods.tamper.data import open_data
from sweepyard.trainables.methods.tamper.detector_trainer import DetectorTrainer
from sweepyard.trainables.methods.tamper.inputs import write_images, write_residuals
from sweepyard.trainables.methods.tamper.options import DetectorOptions, SamplesOptions
from sweepyard.trainables.methods.tamper.samples import SampleIndex, write_samples
from sweepyard.trainables.training.devices import configure_device

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    ("method", "stage", "options", "metric", "min_value", "max_value"),
    [
        ("pni", "train", {"architecture": "small", "epsilon": 0.1, "warmup_epochs": 1}, "robust_accuracy", 0.6, 0.95),
        ("defense-gan", "classifier", {"lr": 3e-3}, "accuracy", 0.9, 1),
        (
            "defense-gan",
            "gan",
            {"width": 8, "lr": 2e-3, "batch_size": 32, "critic_steps": 1},
            "reconstruction_error",
            0,
            0.05,
        ),
    ],
)
def test_stages_learn_and_resume(method, stage, options, metric, min_value, max_value):
    metrics, _ = run_stage(method, stage, options, epochs=8, restart=True, device="cuda")
    assert metrics[metric] >= min_value
    assert metrics[metric] <= max_value


@pytest.mark.parametrize("algorithm", ["gd", "ga", "memetic", "ga-gd", "cma-es", "random"])
def test_latent_search_matches_cpu(algorithm):
    torch.manual_seed(0)
    generator = Generator(12, 2).double()
    images = torch.rand(4, 1, 28, 28).double()
    options = SearchOptions(algorithm=algorithm, restarts=3, population=8, epoch_passes=24, ga_epochs=1)
    projections = []
    for device in ("cpu", "cuda"):
        frozen_generator = FrozenGenerator(generator.to(device), per_sample=True, dtype=torch.float64)
        projections.append(project_images(frozen_generator, images.to(device), options, epochs=2, seed=0).cpu())
    torch.testing.assert_close(*projections)


def test_tamper_detector_trains_and_its_metrics_match_cpu(tmp_path):
    data = open_data(None, None)
    write_samples(tmp_path, data, SamplesOptions(train=64, validation=20), ("train", "validation"))
    for write_arrays in (write_images, write_residuals):
        write_arrays(tmp_path, SampleIndex(tmp_path, data), 64)
    upstream = dict.fromkeys(("samples", "images", "residuals"), Product(None, {}, tmp_path))
    options = DetectorOptions(noise="stream", mask_weight=1, both_ways=True, mirror=True, batch_size=16, lr=0.01)
    cpu_trainer, gpu_trainer = (
        DetectorTrainer(options, Context(data=data, device=torch.device(name), seed=0, epochs=4, upstream=upstream))
        for name in ("cpu", "cuda")
    )
    losses = [gpu_trainer.train(epoch)["train_loss"] for epoch in range(1, 5)]
    cpu_trainer.model.load_state_dict(gpu_trainer.model.state_dict())
    assert losses[-1] < losses[0]
    assert gpu_trainer.validate() == pytest.approx(cpu_trainer.validate(), abs=0.02)


@pytest.mark.parametrize("method", TINY)
def test_pipeline_trained_on_the_gpu_can_be_restored_on_the_cpu_audited_and_applied(method, monkeypatch, tmp_path):
    monkeypatch.setattr(support, "DEVICE", torch.device("cuda"))
    sweep = support.run_sweep(method, config=TINY[method], trials=1, epochs=2)
    (trial,) = sweep.trials
    assert trial.status is Status.FINISHED, trial.error

    cpu_metrics = search.restore("s").validate()
    gpu_metrics = trial.best_results[sweep.plan.objective].metrics
    for name in sweep.plan.scored_metrics:
        assert cpu_metrics[name] == pytest.approx(gpu_metrics[name], abs=0.15), name

    audit = support.run_audit(sweep).audit
    assert [(seed_trial.status, seed_trial.error) for seed_trial in audit.trials] == [(Status.FINISHED, None)] * 2

    analysis.export("s", tmp_path / "model")
    image = Image.fromarray(skimage.data.astronaut()[:96, :128])
    results = {}
    for device in ("cpu", "cuda"):
        with torch.no_grad():
            results[device] = Export(tmp_path / "model").create_applier({}, torch.device(device))(image)
    assert json.loads(json.dumps(results["cuda"][0])).keys() == results["cpu"][0].keys()
    output_sizes = {device: output and output.size for device, (_, output) in results.items()}
    assert output_sizes["cuda"] == output_sizes["cpu"]


def test_defense_gan_classifier_is_scored_without_tf32():
    context = Context(data=support.open_digits(), device=torch.device("cuda"), seed=0, epochs=1)
    trainer = ClassifierTrainer(ClassifierOptions(), context)
    tf32_states = set()
    trainer.model.register_forward_hook(lambda *_: tf32_states.add(torch.backends.cudnn.allow_tf32))
    trainer.validate()
    assert tf32_states == {False}


def test_allocation_above_the_gpu_fraction_is_reported_as_out_of_memory(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)  # Restores the flag after `configure_device`.
    torch.cuda.empty_cache()
    try:
        device = configure_device(torch.get_num_threads(), gpu_fraction=0.05)
        with pytest.raises(torch.OutOfMemoryError) as error:
            torch.empty(torch.cuda.get_device_properties().total_memory // 10, dtype=torch.uint8, device=device)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    report = FailureReport.from_exception(0, error.value)
    assert report.cause is FailureCause.DEVICE_OUT_OF_MEMORY
    assert report.error.startswith(f"{OUT_OF_MEMORY}: CUDA")


def test_pni_step_does_not_synchronize_with_gpu():
    context = Context(data=support.open_digits(), device=torch.device("cuda"), seed=0, epochs=1)
    trainer = PniTrainer(PniOptions(architecture="small"), context)
    images, labels = next(trainer.training_set.iterate_batches(32))
    trainer.step(images, labels, 0.1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.step(images, labels, 0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_compiled_training_matches_eager_training():
    support.assert_compiling_changes_nothing(torch.device("cuda"))
