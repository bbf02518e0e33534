"""Cama's stages, on upstream stages that are trained once for the module."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from PIL import Image
from support import build_plan, run_sweep
from tiny import CAMA
from torch.nn import functional as F

from sweepyard import search
from sweepyard.search.driver.api import create_restore_job
from sweepyard.spaces import InputError
from sweepyard.trainables import Product
from sweepyard.trainables.methods.cama import METHOD, evaluation, inference
from sweepyard.trainables.methods.cama.options import Architecture, InputMode, OptimizerName
from sweepyard.trainables.storage import checkpoint

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    """A finished sweep and its storage root."""
    storage_root = tmp_path_factory.mktemp("cama")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEPYARD_HOME", str(storage_root))
        return run_sweep("cama", config=CAMA | {"gen_input": "remosaic"}, trials=1, epochs=1), storage_root


@pytest.fixture(scope="module")
def build_trainer(finished_sweep):
    """A function that builds a small trainer of any stage on the outputs of `finished_sweep`."""
    sweep, storage_root = finished_sweep
    cached_outputs = {
        stage.stage: Product(
            METHOD.get_stage(stage.stage).options.validate_values(stage.options),
            checkpoint.read_weights(next((storage_root / "_cache" / key).glob("*.safetensors"))),
            storage_root / "_cache" / key / "files",
        )
        for key, stage in sweep.stages.items()
    }
    context = search.restore("s", home=storage_root).context

    def build_stage_trainer(stage_name, replaced_outputs=(), **overrides):
        stage = METHOD.get_stage(stage_name)
        defaults = {"patch": 32, "epoch_patches": 8, "batch_size": 4, "width": 4, "precision": "float32"}
        if "architecture" in stage.options.list_names():
            defaults |= {"width": 1 / 16, "lr": 0.01}
        if stage_name == "gan":
            defaults["dis_width"] = 4
        options = stage.options.validate_values(defaults | overrides)
        outputs = cached_outputs | dict(replaced_outputs)
        upstream = {name: outputs[name] for name in set(stage.needs) - set(options.unused_stages())}
        torch.manual_seed(0)
        return stage.load_trainer_class()(options, replace(context, upstream=upstream))

    return build_stage_trainer


def assert_epoch_updates_model(trainer):
    initial_state = copy.deepcopy(trainer.parts()["model"].state_dict())
    metrics = trainer.train(1) | trainer.validate()
    assert np.isfinite(list(metrics.values())).all()
    assert any(not torch.equal(value, initial_state[name]) for name, value in trainer.model.named_parameters())


@pytest.mark.parametrize(
    "options",
    [{"architecture": name} for name in get_args(Architecture)]
    + [{"input": mode} for mode in get_args(InputMode)]
    + [{"optimizer": name} for name in get_args(OptimizerName)]
    + [{"architecture": "densenet40", "efficient": True}, {"patch": 16, "tiled": True, "random_crops": True}],
    ids=str,
)
def test_every_classifier_option_trains(build_trainer, options):
    assert_epoch_updates_model(build_trainer("high", **options))


@pytest.mark.parametrize(
    "options",
    [{"dis_input": mode} for mode in get_args(InputMode)]
    + [{"dis_type": "pixel"}, {"dis_layers": 1}, {"dis_layers": 3, "dis_dropout": 0.5}, {"gen_input": "rgb"}]
    + [{"adversarial_weight": 0}, {"high_weight": 0, "low_weight": 0}, {"adversarial_loss": "cross-entropy"}]
    + [{"pixel_loss": "l2", "generator": "residual", "rounded": True, "turned": True, "dis_input": "prnu_lp"}]
    + [{"dis_optimizer": "rmsprop", "milestones": [0.5]}],
    ids=str,
)
def test_every_gan_option_trains(build_trainer, options):
    assert_epoch_updates_model(build_trainer("gan", **options))


def test_the_published_estimator_trains_with_dropout(build_trainer):
    assert_epoch_updates_model(build_trainer("estimator", dropout=0.3))


def test_gan_step_applies_the_published_gradients(build_trainer):
    options = {"optimizer": "sgd", "dis_optimizer": "sgd", "momentum": 0, "lr": 1, "dis_lr": 1, "dis_input": "rgb"}
    trainer = build_trainer("gan", high_weight=0.3, low_weight=0.2, pixel_ramp=4, **options)
    trainer.elapsed_epochs = 1
    generator = copy.deepcopy(trainer.model)
    discriminator = copy.deepcopy(trainer.discriminator)
    real, inputs = 255 * torch.rand(2, 4, 3, 32, 32)
    labels = torch.tensor([0, 1, 2, 3])
    targets = torch.tensor([5, 0, 1, 1])
    trainer.step(real, inputs, labels, targets)
    fake = generator(inputs, targets)

    def compute_gan_loss(images, conditions, expected_score):
        scores = discriminator(discriminator.extract_features(images, None), conditions)
        return (scores - expected_score).square().mean()

    def compute_evaluator_loss(name):
        return torch.stack([F.cross_entropy(logits, targets) for logits in trainer.evaluators[name](fake)]).mean()

    generator_loss = compute_gan_loss(fake, targets, 1) + 10 / 4 * F.l1_loss(fake / 127.5 - 1, real / 127.5 - 1)
    generator_loss = generator_loss + 0.3 * compute_evaluator_loss("high") + 0.2 * compute_evaluator_loss("low")
    negative_loss = compute_gan_loss(real, targets, 0) + compute_gan_loss(fake.detach(), targets, 0)
    discriminator_loss = (compute_gan_loss(real, labels, 1) + negative_loss / 2) / 2
    for loss, initial, updated in [
        (generator_loss, generator, trainer.model),
        (discriminator_loss, discriminator, trainer.discriminator),
    ]:
        gradients = torch.autograd.grad(loss, list(initial.parameters()))
        for old_value, new_value, gradient in zip(initial.parameters(), updated.parameters(), gradients, strict=True):
            torch.testing.assert_close(old_value - new_value, gradient, atol=1e-4, rtol=1e-2)


def test_trials_get_no_examiner_and_scoring_options_cannot_be_searched(finished_sweep):
    sweep, _ = finished_sweep
    assert "examiner" in {stage.stage for stage in sweep.stages.values()}
    assert not [name for name in create_restore_job(sweep, sweep.trials[0], 1).upstream if "examiner" in name]
    for name in ("judge.width", "judge_estimator.lr", "examiner.width", "crops.size"):
        with pytest.raises(InputError, match="how trials are scored"):
            build_plan("cama", space={name: {"choice": [1, 2]}})


def test_success_rates_match_a_direct_count_on_8_bit_outputs(build_trainer):
    crops = build_trainer("gan", generator="residual", gen_input="rgb").crops

    class FirstPixelGenerator(torch.nn.Module):
        def forward(self, images, targets):
            images = images.clone()
            images[:, 0, 0, 0] = targets + 0.4 + 0.2 * (targets == 5)  # Only target 5 rounds to another label.
            return images

    class FirstPixelClassifier(torch.nn.Module):
        models = crops.models

        def forward(self, images):
            return F.one_hot(images[:, 0, 0, 0].long() % 6, 6)[None]

    attack = evaluation.GeneratorAttack(FirstPixelGenerator(), crops, uses_remosaic=False)
    metrics = evaluation.compute_validation_metrics(attack, FirstPixelClassifier())
    rows = crops.get_rows("adversary", "validation")
    assert metrics["targeted_success"] == pytest.approx(5 / 6)
    assert metrics["untargeted_success"] == pytest.approx(1 - 1 / 5 / 6)  # Source 0 with target 5 is classified as 0.
    is_correct = crops.pixels[rows.numpy(), 0, 0, 0] % 6 == crops.labels[rows].numpy()
    assert metrics["clean_accuracy"] == pytest.approx(is_correct.mean())


@pytest.mark.parametrize("expanded", [False, True])
def test_audit_covers_all_examiners_and_outdist_untargeted_success_only_if_expanded(build_trainer, expanded):
    examiner = build_trainer("examiner", architecture="vgg11", more_inputs=["rgb"], expanded=expanded)
    examiner_output = Product(examiner.options, examiner.model.state_dict(), Path())
    audit = build_trainer("gan", {"examiner": examiner_output}, test_photos=1).audit()
    expected = {"jpeg_targeted_success", "untouched_targeted_success", "remosaiced_untargeted_success", "ssim"}
    assert expected | {"outdist_targeted_success", "targeted_success.vgg11-rgb"} <= set(audit.metrics)
    assert ("outdist_untargeted_success" in audit.metrics) == expanded
    assert len(audit.flags) == 2
    assert "clean accuracy below 90%" in audit.flags[0]


@pytest.mark.parametrize("generator", ["published", "residual"])
def test_tiled_inference_matches_untiled_on_an_image_of_odd_size(build_trainer, monkeypatch, generator):
    trainer = build_trainer("gan", generator=generator, lr=0.01)
    trainer.train(1)
    model = Product(trainer.options, trainer.model.state_dict(), Path())
    settings = inference.AnonymizerSettings(target="SIM-c")
    applier = inference.Anonymizer(model, trainer.context.upstream, settings, trainer.context.data, torch.device("cpu"))
    image = Image.effect_noise((205, 150), 40).convert("RGB")
    with torch.no_grad():
        metadata, untiled_output = applier(image)
        monkeypatch.setattr(inference, "_TILE_SIZE", 64)
        _, tiled_output = applier(image)
    assert metadata["target"] == "sim-C"
    assert untiled_output.size == image.size
    assert np.abs(np.asarray(untiled_output, int) - np.asarray(tiled_output)).max() <= 1
