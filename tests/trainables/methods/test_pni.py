import copy
from typing import get_args

import pytest
import torch
from support import assert_compiling_changes_nothing, run_stage
from torch.nn import functional as F

from sweepyard.trainables import Context
from sweepyard.trainables.data.datasets import CATALOG, open_data
from sweepyard.trainables.methods.pni import scoring, trainer
from sweepyard.trainables.methods.pni.layers import NoiseSettings, NoisyLayer
from sweepyard.trainables.methods.pni.networks import Classifier
from sweepyard.trainables.methods.pni.options import Noise, PniOptions

SMALL = {"architecture": "small", "epsilon": 0.1, "eval_images": 100, "eval_steps": 3, "eval_draws": 2}


def network(**options):
    torch.manual_seed(0)
    return Classifier(PniOptions(**options), CATALOG["cifar10"])


def make_trainer(**options):
    context = Context(data=open_data("digits", None), device=torch.device("cpu"), seed=0, epochs=4)
    return trainer.PniTrainer(PniOptions(**SMALL | {"precision": "float32"} | options), context)


@pytest.mark.parametrize(
    ("architecture", "width", "count"),
    [
        ("resnet20", 1, 269_722),
        ("resnet32", 1, 464_154),
        ("resnet44", 1, 658_586),
        ("resnet56", 1, 853_018),
        ("resnet20", 1.5, 605_026),
        ("resnet20", 2, 1_073_962),
        ("resnet20", 4, 4_286_026),
    ],
)
def test_published_parameter_counts(architecture, width, count):
    assert sum(weight.numel() for weight in network(architecture=architecture, width=width).weights()) == count


@pytest.mark.parametrize(("granularity", "count"), [("layer", 20), ("channel", 698), ("element", 268_336)])
def test_published_numbers_of_noise_strengths(granularity, count):
    assert sum(alpha.numel() for alpha in network(granularity=granularity).noise_strengths()) == count


def test_a_layer_follows_the_formula_and_its_gradients():
    layer = NoisyLayer(6, 4, NoiseSettings(frozenset({"weight"}), "channel", 0.25))
    inputs = torch.randn(5, 6)
    torch.manual_seed(1)
    layer(inputs).square().sum().backward()
    torch.manual_seed(1)
    noise = torch.randn(4, 6) * layer.weight.detach().std()
    noisy = (layer.weight.detach() + 0.25 * noise).requires_grad_()
    (inputs @ noisy.T).square().sum().backward()
    torch.testing.assert_close(layer.weight.grad, noisy.grad)
    torch.testing.assert_close(layer.alpha.grad, (noise * noisy.grad).sum(1, keepdim=True))


@pytest.mark.parametrize("noise", get_args(Noise))
def test_the_frozen_network_is_the_network_in_eval_mode_with_its_noise_on(noise):
    model, images = network(noise=noise, granularity="channel", width=0.25).double(), torch.rand(4, 3, 32, 32).double()
    model(images)
    reference = copy.deepcopy(model).eval()
    torch.manual_seed(1)
    expected = reference(images)
    with model.frozen():
        torch.manual_seed(1)
        torch.testing.assert_close(model(images), expected)
        assert torch.allclose(model(images), expected) == (noise == "none")
    assert model.training


def test_a_step_is_the_published_one(monkeypatch):
    """The attack aims at predicted labels; the loss uses true ones, on two passes with their own statistics."""
    ours = make_trainer(noise="none", weight_decay=0, momentum=0)
    images, labels = next(ours.training_set.iterate_batches(32))
    model, seen = copy.deepcopy(ours.model), {}

    def attack(_, images, targets, **settings):
        seen.update(settings, targets=targets)
        return images.flip(3)

    monkeypatch.setattr(trainer, "pgd", attack)
    ours.step(images, labels, 0.031)
    logits = model(images)
    (0.5 * F.cross_entropy(logits, labels) + 0.5 * F.cross_entropy(model(images.flip(3)), labels)).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert torch.equal(seen["targets"], logits.argmax(1)) and not torch.equal(seen["targets"], labels)
    assert (seen["steps"], seen["step_size"]) == (7, pytest.approx(0.01))
    torch.testing.assert_close(ours.model.state_dict(), model.state_dict())


def test_noise_strengths_are_learned_but_not_decayed():
    ours = make_trainer()
    decay = {
        parameter: group["weight_decay"]
        for group in ours.descent.optimizer.param_groups
        for parameter in group["params"]
    }
    assert {decay[alpha] for alpha in ours.model.noise_strengths()} == {0}
    assert {decay[weight] for weight in ours.model.weights()} == {3e-4}
    ours.train(1)
    assert all(alpha != 0.25 for alpha in ours.model.noise_strengths())


def test_schedules():
    rates = [0.1 * PniOptions().compute_lr_factor((epoch + 0.5) / 160) for epoch in (0, 79, 80, 119, 120)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 0.01, 0.001])
    options = PniOptions(epsilon=0.2, warmup_epochs=2, ramp_epochs=4)
    assert [trainer.attack_radius(options, epochs) for epochs in (1.9, 4, 6, 9)] == pytest.approx([0, 0.1, 0.2, 0.2])


def test_the_scoring_attacks_ignore_the_training_options(monkeypatch):
    calls = []
    monkeypatch.setattr(scoring, "pgd", lambda model, images, labels, **settings: calls.append(settings) or images)
    make_trainer().validate()
    make_trainer(training="single-step", attack_steps=1, attack_scale=0.1, attack_step_size=0.01).validate()
    assert calls[:2] == calls[2:] and (calls[0]["draws"], calls[0]["steps"], calls[1]["steps"]) == (2, 3, 7)


def test_a_resumed_run_equals_an_unbroken_one_whenever_it_is_validated():
    options = SMALL | {"warmup_epochs": 1, "epoch_images": 300}
    unbroken = run_stage("pni", "train", options, epochs=3, validate_every=3)
    assert run_stage("pni", "train", options, epochs=3, restart=True) == unbroken


@pytest.mark.slow
@pytest.mark.parametrize("training", ["pgd", "single-step"])
def test_adversarial_training_beats_clean_training(training):
    options = SMALL | {"warmup_epochs": 1, "schedule": "cyclic", "batch_size": 64, "eval_images": 300, "eval_steps": 10}
    plain, robust = (
        run_stage("pni", "train", options | {"training": kind}, epochs=8)[0] for kind in ("clean", training)
    )
    assert robust["robust_accuracy"] > plain["robust_accuracy"] + 0.05 and robust["clean_accuracy"] > 0.9


@pytest.mark.slow
def test_compiled_training_agrees_with_plain_training():
    assert_compiling_changes_nothing(torch.device("cpu"))
