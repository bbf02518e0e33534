"""Face privacy's networks, style transfer, attackers and trainers."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.linear_model import RidgeCV
from sklearn.metrics import balanced_accuracy_score
from support import build_plan, run_sweep
from tiny import FACES
from torch import nn
from torch.nn import functional as F
from torchvision.models import resnet18, vgg

from sweepyard import search
from sweepyard.search.planning.planner import run_preflight_checks
from sweepyard.search.stages.resolver import StageResolver, sort_topologically
from sweepyard.spaces import InputError
from sweepyard.trainables.methods.face_privacy import METHOD, attackers
from sweepyard.trainables.methods.face_privacy.features import load_feature_extractor
from sweepyard.trainables.methods.face_privacy.metrics import compute_balanced_accuracies
from sweepyard.trainables.methods.face_privacy.networks import FaceClassifier, Generator
from sweepyard.trainables.methods.face_privacy.options import AttackerOptions, StyliseOptions
from sweepyard.trainables.methods.face_privacy.style_trainer import StyleTransfer
from sweepyard.trainables.methods.face_privacy.transforms import load_style_image, normalize_pixels, quantize_images

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def build_trainer(tmp_path_factory):
    """A function that builds the trainer of any stage on the upstream outputs of one finished sweep."""
    storage_root = tmp_path_factory.mktemp("faces")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEPYARD_HOME", str(storage_root))
        run_sweep("face-privacy", config=FACES, trials=1, epochs=1)
    context = search.restore("s", home=storage_root).context

    def build_stage_trainer(stage_name="joint", **options):
        torch.manual_seed(0)
        stage = METHOD.get_stage(stage_name)
        return stage.load_trainer_class()(
            stage.options.validate_values({"precision": "float32"} | options), replace(context)
        )

    return build_stage_trainer


def count_parameters(network):
    return sum(value.numel() for value in network.parameters())


def test_published_networks_have_the_published_parameter_counts():
    shape = {"trunk": "small", "head": "perceptron", "both_ways": False}
    with torch.device("meta"):
        generator = Generator("published", 16, 144, 1, 0.8)
        discriminator = FaceClassifier(shape, 144, list("abcde"), identities=False)
        recogniser = FaceClassifier(shape, 144, list("abcdefghijkl"), identities=True)
    assert round(count_parameters(generator), -6) == 45_000_000
    assert round(count_parameters(discriminator), -6) == 57_000_000
    assert round(count_parameters(recogniser), -5) == 11_600_000
    assert round(count_parameters(discriminator.trunk), -4) == 310_000


def test_vgg19_gives_relu1_1_to_relu5_1_of_the_named_weights(tmp_path):
    layers = vgg.make_layers(vgg.cfgs["E"])
    save_file(nn.ModuleDict({"features": layers}).state_dict(), tmp_path / "v.safetensors")
    images = torch.randn(1, 3, 32, 32)
    network = load_feature_extractor("vgg19", str(tmp_path / "v.safetensors"))
    for actual, index in zip(network(images), (0, 5, 10, 19, 28), strict=True):
        torch.testing.assert_close(actual, layers[: index + 2](images))
    assert len(network.layers) == 30


@pytest.mark.slow
def test_any_timm_backbone_loads_and_missing_weights_are_an_error(tmp_path, monkeypatch):
    reference = resnet18().eval()
    save_file(reference.state_dict(), tmp_path / "r.safetensors")
    images = torch.randn(1, 3, 32, 32)
    actual = load_feature_extractor("resnet18", str(tmp_path / "r.safetensors"))(images)[-1]
    torch.testing.assert_close(actual, nn.Sequential(*list(reference.children())[:8])(images), atol=1e-4, rtol=1e-3)
    with pytest.raises(InputError, match="resnet50"):
        load_feature_extractor("resnet50", str(tmp_path / "r.safetensors"))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: 1 / 0)
    with pytest.raises(InputError, match="cannot get the pretrained weights timm/vgg19"):
        run_preflight_checks(build_plan("face-privacy", config={"stylise.backbone": "vgg19"}))


def test_batched_style_transfer_matches_the_published_loss_per_image():
    options = StyliseOptions(backbone="untrained", steps=3, lr=0.01, style_weight=2, precision="float32")
    faces = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    network = load_feature_extractor("untrained", None)
    style_features = network(normalize_pixels(torch.from_numpy(load_style_image(None, 32)[None])))

    def compute_gram(features):
        return features[0].flatten(1) @ features[0].flatten(1).T

    def compute_layer_loss(features, content, style):
        style_loss = F.mse_loss(compute_gram(features), compute_gram(style)) / features.numel()
        return F.mse_loss(features, content) + 2 * style_loss

    for face, actual in zip(faces[:, None], StyleTransfer(options, 32, CPU)(faces), strict=True):
        expected = face.clone().requires_grad_()
        optimizer = torch.optim.Adam([expected], 0.01)
        for _ in range(3):
            layers = zip(network(expected), network(face), style_features, strict=True)
            optimizer.zero_grad()
            sum(compute_layer_loss(*layer) for layer in layers).backward()
            optimizer.step()
        assert (actual - expected[0]).abs().mean() < 1e-5
        assert (actual - face[0]).abs().mean() > 1e-2


def test_style_path_is_relative_to_the_sweep_file_and_cached_by_content(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "s.yaml").write_text("method: face-privacy\nconfig: {stylise: {style: art.png}}")

    def compute_stylise_key(color):
        Image.new("RGB", (8, 8), color).save(tmp_path / "project" / "art.png")
        plan = build_plan("project/s.yaml")
        assert plan.config["stylise.style"] == str(tmp_path / "project" / "art.png")
        dependencies = sort_topologically(StageResolver(plan, tmp_path).resolve_dependencies({}))
        return next(dependency.key for dependency in dependencies if dependency.stage == "stylise")

    red_key = compute_stylise_key("red")
    assert compute_stylise_key("red") == red_key
    assert compute_stylise_key("blue") != red_key


def test_quantization_inverts_normalization_and_clamps():
    pixels = torch.randint(256, (2, 4, 4, 3), dtype=torch.uint8)
    assert torch.equal(quantize_images(normalize_pixels(pixels)), pixels)
    assert quantize_images(torch.tensor([-9.0, 9.0]).expand(1, 3, 1, 2))[0, 0, :, 0].tolist() == [0, 255]


def test_ridge_and_balanced_accuracy_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    features = torch.from_numpy(rng.normal(size=(90, 20)))
    labels = (features[:, :2] + torch.from_numpy(rng.normal(size=(90, 2))) * torch.tensor([0.1, 3]) > 0.5).float()
    scaled = (features - features[:60].mean(0)) / (features[:60].std(0) + 1e-4) / 20**0.5
    oracle = RidgeCV(attackers.RIDGE_PENALTIES, alpha_per_target=True).fit(scaled[:60].numpy(), labels[:60].numpy())
    scores = attackers.compute_ridge_scores(features[:60], labels[:60], features[60:])
    np.testing.assert_allclose(scores + labels[:60].mean(0), oracle.predict(scaled[60:].numpy()), atol=1e-5)
    expected = [balanced_accuracy_score(labels[60:, column], scores[:, column] > 0) for column in range(2)]
    assert compute_balanced_accuracies(scores > 0, labels[60:].long()).tolist() == pytest.approx(expected)


@pytest.mark.slow
def test_attacker_infers_attributes_from_inverted_images_but_not_from_noise(build_trainer):
    faces = build_trainer().faces
    pixels = faces.pixels[torch.cat(attackers.get_attack_rows(faces, "validation"))]
    options = AttackerOptions(attackers=["pixels"])
    inverted_metrics = attackers.run_attackers(faces, 255 - pixels, "validation", options)
    noise_metrics = attackers.run_attackers(faces, torch.randint_like(pixels, 255), "validation", options)
    assert inverted_metrics["attacker_accuracy"] > 0.85
    assert noise_metrics["attacker_accuracy"] < 0.7


@pytest.mark.slow
@pytest.mark.parametrize(("strategy", "target"), [("normal", "flipped"), ("normal", "uniform"), ("entropy", "flipped")])
def test_joint_step_matches_the_gradients_of_three_separate_steps(build_trainer, monkeypatch, strategy, target):
    trainer = build_trainer(strategy=strategy, privacy_target=target, privacy_weight=2)
    networks = trainer.generator, trainer.discriminator, trainer.recogniser
    reference_networks = copy.deepcopy(networks)
    generator, discriminator, recogniser = reference_networks
    monkeypatch.setattr("sweepyard.trainables.training.gradient_trainer.OptimizerWrapper.step", lambda self: None)
    faces, stylized_faces = torch.randn(2, 6, 3, 32, 32)
    identities = torch.randint(4, (6,))
    values = torch.randint(2, (6, 5))
    trainer.step(faces, stylized_faces, identities, values, None)

    def compute_losses(images, labels):
        return torch.stack([F.cross_entropy(discriminator(images)[:, head], labels[:, head]) for head in range(5)])

    outputs = generator(faces)
    head_losses = compute_losses(outputs, 1 - values if target == "flipped" else torch.full((6, 5, 2), 0.5))
    privacy_loss = head_losses.mean() if strategy == "normal" else head_losses[compute_losses(outputs, values).argmin()]
    losses = [
        2 * privacy_loss + F.cross_entropy(recogniser(outputs)[:, 0], identities),
        (compute_losses(stylized_faces, values).mean() + compute_losses(outputs.detach(), values).mean()) / 2,
        F.cross_entropy(recogniser(outputs.detach())[:, 0], identities),
    ]
    for loss, reference_network, network in zip(losses, reference_networks, networks, strict=True):
        gradients = torch.autograd.grad(loss, list(reference_network.parameters()))
        for gradient, parameter in zip(gradients, network.parameters(), strict=True):
            torch.testing.assert_close(parameter.grad, gradient, atol=1e-4, rtol=1e-2)


@pytest.mark.slow
def test_k_beam_repeats_a_batch_on_one_attribute(build_trainer, monkeypatch):
    trainer = build_trainer(strategy="k-beam", rounds=3, batch_size=28)
    original_step = trainer.step
    recorded_weights = []

    def record_step(*arguments):
        losses, attribute_weights = original_step(*arguments)
        recorded_weights.append(attribute_weights)
        return losses, attribute_weights

    monkeypatch.setattr(trainer, "step", record_step)
    trainer.train(1)
    assert len(recorded_weights) == 6
    assert all(torch.equal(weights, recorded_weights[0]) for weights in recorded_weights[:3])
    assert recorded_weights[0].max() == 1


@pytest.mark.slow
@pytest.mark.parametrize("show_originals", [False, True])
def test_collapse_is_reported_and_originals_are_drawn_only_on_request(build_trainer, show_originals):
    trainer = build_trainer(show_originals=show_originals)
    for parameter in trainer.generator.parameters():
        parameter.data.zero_()
    metrics = trainer.validate()
    grid = np.asarray(trainer.pictures()["outputs"]).astype(int)
    assert metrics["collapsed"] == 1
    assert metrics["collapsed.alike"] == 1
    assert metrics["attacker_accuracy"] == 0.5
    assert metrics["protection_rate"] == pytest.approx(100 * (metrics["before"] - metrics["after"]))
    assert (np.ptp(grid, axis=2).max() > 1) == show_originals  # Blank outputs and captions are gray; faces are not.


@pytest.mark.slow
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_non_finite_outputs_give_nan_objectives(build_trainer, value):
    trainer = build_trainer()
    trainer.generator = nn.Threshold(1, value)
    metrics = trainer.validate()
    assert np.isnan(metrics["recognition"])
    assert np.isnan(metrics["attacker_accuracy"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "options"),
    [
        ("generator", {"network": "published", "width": 2}),
        ("generator", {"network": "compact", "loss": "perceptual", "backbone": "untrained", "augment": 1}),
        ("discriminator", {}),
        ("recogniser", {"trunk": "resnet18", "stages": 2, "both_ways": True, "batch_size": 55}),
    ],
)
def test_pretraining_reduces_the_loss(build_trainer, stage, options):
    trainer = build_trainer(stage, **options)
    losses = [trainer.train(1)["train_loss"] for _ in range(4)]
    assert losses[-1] < losses[0]
    assert np.isfinite(list(trainer.validate().values())).all()


@pytest.mark.slow
def test_output_that_resembles_a_real_face_is_pixelated(build_trainer):
    trainer = build_trainer()
    trainer.generator = nn.Identity()
    generated_color_count = len(trainer.pictures()["outputs"].getcolors(10**6))
    trainer.context = replace(trainer.context, data=replace(trainer.context.data, folder="real people"))
    max_pixelated_color_count = 256 + 4 * 16
    assert len(trainer.pictures()["outputs"].getcolors(10**6)) <= max_pixelated_color_count
    assert generated_color_count > 3 * max_pixelated_color_count
