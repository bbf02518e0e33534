"""Defense-GAN's networks, latent search, attack set and metrics."""

import copy
from typing import get_args

import foolbox
import pytest
import torch
from support import open_digits, run_stage, run_sweep
from torch import nn

from sweepyard import analysis, search
from sweepyard.search.state.status import Status
from sweepyard.trainables.methods.defense_gan.attack_set import CLEAN_LEVEL, AttackSet, create_attack_set
from sweepyard.trainables.methods.defense_gan.data import load_device_images
from sweepyard.trainables.methods.defense_gan.evaluation import compute_bpda_accuracy, compute_defended_metrics
from sweepyard.trainables.methods.defense_gan.latent_search import LatentSearch
from sweepyard.trainables.methods.defense_gan.networks import Classifier, FrozenGenerator, Generator
from sweepyard.trainables.methods.defense_gan.options import ClassifierOptions, FgsmOptions, SearchOptions
from sweepyard.trainables.methods.defense_gan.search_batch import SearchBatch

ALGORITHMS = get_args(SearchOptions.model_fields["algorithm"].annotation)
TINY_GAN = {"width": 2, "critic_width": 2, "latent": 8, "eval_images": 4, "eval_passes": 8, "critic_steps": 3}


@pytest.fixture(scope="module")
def generator():
    """An untrained float64 generator with non-trivial batch norm statistics and biases."""
    torch.manual_seed(0)
    network = Generator(12, 2).double()
    for _ in range(40):
        network(torch.randn(16, 12).double())
    for layer in network:
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.bias, 0, 0.2)
    nn.init.normal_(network[-2].weight, 0, 0.3)
    return network.eval()


def run_reference_generator(network, latents):
    return nn.Sequential(*network)(latents[:, :, None, None])


def create_search(generator, images=None, seed=0, **options):
    frozen_generator = FrozenGenerator(generator, dtype=torch.float64)
    if images is None:
        images = (frozen_generator(torch.randn(5, 12, generator=torch.Generator().manual_seed(1)).double()) + 1) / 2
    default_options = {"restarts": 3, "population": 7, "epoch_passes": 40, "ga_epochs": 1, "lr": 3, "local_steps": 2}
    return LatentSearch(frozen_generator, images, SearchOptions(**default_options | options), seed), images


@pytest.mark.parametrize(("architecture", "parameter_count"), [("A", 1_285_194), ("B", 710_218), ("C", 1_919_690)])
def test_classifier_has_published_parameter_count(architecture, parameter_count):
    model = Classifier(ClassifierOptions(architecture=architecture))
    assert sum(parameter.numel() for parameter in model.parameters()) == parameter_count
    assert model(torch.rand(2, 1, 28, 28)).shape == (2, 10)


def test_generator_has_published_parameter_count():
    assert sum(parameter.numel() for parameter in Generator(100, 64).parameters()) == 4_289_408


def test_frozen_generator_matches_reference_with_both_normalizations(generator):
    latents = torch.randn(3, 12).double()
    torch.testing.assert_close(generator(latents), run_reference_generator(generator, latents))
    torch.testing.assert_close(FrozenGenerator(generator, dtype=torch.float64)(latents), generator(latents))
    per_sample_images = torch.cat(
        [run_reference_generator(copy.deepcopy(generator).train(), row[None]) for row in latents]
    )
    torch.testing.assert_close(
        FrozenGenerator(generator, per_sample=True, dtype=torch.float64)(latents), per_sample_images
    )


def test_descent_matches_per_vector_sgd_with_momentum(generator):
    latent_search, images = create_search(generator, algorithm="gd", epoch_passes=30)
    latent = latent_search.state["latents"][2, 1].clone().requires_grad_()
    optimizer = torch.optim.SGD([latent], lr=3, momentum=0.7)
    for _ in range(5):
        optimizer.zero_grad()
        (run_reference_generator(generator, latent[None]) - (2 * images[2] - 1)).square().mean().backward()
        optimizer.step()
    latent_search.run_until_epoch(1)
    torch.testing.assert_close(latent_search.state["latents"][2, 1], latent.detach())


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_results_are_independent_of_batching_order_and_resumption(generator, algorithm):
    full_search, images = create_search(generator, algorithm=algorithm)
    full_search.run_until_epoch(3)
    resumed_search, _ = create_search(generator, images[[3, 0]], algorithm=algorithm, batch_size=1)
    for epoch in (1, 2, 3):
        saved_state = copy.deepcopy(dict(resumed_search.state))
        resumed_search, _ = create_search(generator, images[[3, 0]], algorithm=algorithm, batch_size=1)
        resumed_search.state.load_state_dict(saved_state)
        resumed_search.run_until_epoch(epoch)
    torch.testing.assert_close(resumed_search.generate_best_images(), full_search.generate_best_images()[[3, 0]])
    reseeded_search, _ = create_search(generator, seed=1, algorithm=algorithm)
    reseeded_search.run_until_epoch(3)
    assert not torch.allclose(reseeded_search.generate_best_images(), full_search.generate_best_images())


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_algorithms_use_equal_budget_and_return_best_candidate(generator, algorithm):
    latent_search, images = create_search(generator, algorithm=algorithm, mutation=1.0, sigma=0.5, gene_mutation=0.3)
    latent_search.run_until_epoch(1)
    initial_losses = latent_search.state["best_loss"].clone()
    latent_search.run_until_epoch(12)
    assert latent_search.state["spent"].max() <= 480
    assert latent_search.state["spent"].min() + 7 > 480
    assert (latent_search.state["best_loss"] <= initial_losses).all()
    assert latent_search.state["best_loss"].mean() < 0.8 * initial_losses.mean()
    torch.testing.assert_close(
        4 * (latent_search.generate_best_images() - images).square().mean((1, 2, 3)), latent_search.state["best_loss"]
    )


@pytest.mark.parametrize("algorithm", ["gd", "ga", "memetic", "ga-gd"])
def test_pass_count_matches_generator_calls(generator, algorithm, monkeypatch):
    latent_search, _ = create_search(generator, algorithm=algorithm, mutation=1.0, gene_mutation=0.5)
    original_call = FrozenGenerator.__call__
    pass_counts = []

    def count_passes(self, latents):
        # Padding repeats rows; a backward pass costs as much as a forward one.
        pass_counts.append(2 * len(latents) if latents.requires_grad else len(latents.unique(dim=0)))
        return original_call(self, latents)

    monkeypatch.setattr(FrozenGenerator, "__call__", count_passes)
    latent_search.run_until_epoch(3)
    assert sum(pass_counts) == latent_search.state["spent"].sum()


def test_random_draws_differ_across_generations_and_images(generator):
    latent_search, images = create_search(generator, algorithm="ga")
    draws = [
        SearchBatch(
            latent_search.generator,
            dict(latent_search.state) | {"turn": latent_search.state["turn"] + step_offset},
            images,
            False,
        ).draw_uniform(4)
        for step_offset in (1, 2)
    ]
    assert len(torch.cat(draws).unique()) == 2 * 5 * 4


def test_spectral_fitness_is_the_squared_largest_singular_value(generator):
    latent_search, images = create_search(generator, algorithm="ga", fitness="spectral", epoch_passes=7)
    latent_search.run_until_epoch(1)
    residual = generator(latent_search.state["latents"][0])[0, 0] - (2 * images[0, 0] - 1)
    torch.testing.assert_close(latent_search.state["fitness"][0, 0], torch.linalg.svdvals(residual)[0] ** 2)


def test_attack_set_matches_foolbox_and_balances_fooled_classes():
    _, weights = run_stage("defense-gan", "classifier", {"width": 0.125, "lr": 0.01}, epochs=3)
    model = Classifier(ClassifierOptions(width=0.125)).eval()
    model.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    data = load_device_images(open_digits().validation(), torch.device("cpu"))
    attack_set = create_attack_set(model, data, FgsmOptions(epsilons=(0.1, 0.3), images=120, fooled=20))
    images, labels = next(data.iterate_batches(120))
    assert torch.equal(attack_set.images[attack_set.level == CLEAN_LEVEL], images)
    _, expected, _ = foolbox.attacks.FGSM()(foolbox.PyTorchModel(model, (0, 1), "cpu"), images, labels, epsilons=0.3)
    adversarial_images = attack_set.images[(attack_set.level == 1) & ~attack_set.fooled]
    assert (adversarial_images - expected).abs().gt(1e-5).float().mean() < 1e-3
    assert (model(attack_set.images[attack_set.fooled]).argmax(1) != attack_set.labels[attack_set.fooled]).all()
    assert attack_set.labels[attack_set.fooled & (attack_set.level == 1)].bincount().tolist() == [2] * 10


def test_recovery_rate_and_accuracy_use_disjoint_rows():
    level = torch.tensor([CLEAN_LEVEL, CLEAN_LEVEL, 0, 0, 1, 1, 1, 1, 1])
    fooled = torch.arange(9) >= 6
    attack_set = AttackSet(torch.zeros(9, 2), torch.zeros(9, dtype=torch.long), level, fooled)
    is_correct = torch.tensor([1, 1, 1, 0, 0, 0, 1, 1, 0.0])
    logits = torch.stack([is_correct, 1 - is_correct], 1)
    assert compute_defended_metrics(nn.Identity(), attack_set, logits, (0.1, 0.2)) == {
        "clean_accuracy": 1,
        "defended_accuracy": 0.25,
        "defended_accuracy.eps0.1": 0.5,
        "defended_accuracy.eps0.2": 0,
        "recovery_rate": 2 / 3,
        "recovery_rate.eps0.2": 2 / 3,
        "reconstruction_error": 0.5,
    }


def test_bpda_circumvents_gradient_masking():
    def compute_logits(images):
        return torch.cat([images - 0.5, 0.5 - images], 1)

    def quantize_images(images):
        return (images * 20).round() / 20

    images = torch.full((50, 1), 0.6)
    labels = torch.zeros(50, dtype=torch.long)
    accuracies = [
        compute_bpda_accuracy(compute_logits, quantize_images, images, labels, epsilon, 20, 4)
        for epsilon in (0.04, 0.2)
    ]
    assert accuracies == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "options"), [("classifier", {"width": 0.0625, "shift": 1}), ("gan", TINY_GAN)])
def test_resumed_stage_matches_uninterrupted_stage(stage, options):
    uninterrupted = run_stage("defense-gan", stage, options, epochs=2, validate_every=2)
    assert run_stage("defense-gan", stage, options, epochs=2, restart=True) == uninterrupted


@pytest.mark.slow
def test_black_box_threat_trains_surrogate_and_gives_weaker_attack():
    config = {"gan": TINY_GAN | {"epochs": 1}, "bpda_images": 0, "fgsm": {"images": 200, "fooled": 0}}
    white_box_sweep = run_sweep("defense-gan", name="white", config=config, trials=1, epochs=1)
    black_box_sweep = run_sweep(
        "defense-gan", {"config.fgsm.threat": "black-box"}, name="black", config=config, trials=1, epochs=1
    )
    assert [stage.stage for stage in white_box_sweep.stages.values()] == ["classifier", "fgsm", "gan"]
    trained_stages = [stage.stage for stage in black_box_sweep.stages.values() if stage.status is not Status.CACHED]
    assert trained_stages == ["surrogate", "fgsm"]
    leaderboard = analysis.leaderboard("white", "black")
    assert leaderboard["group"].tolist() == [1, 2]
    assert leaderboard["undefended_accuracy"][0] < leaderboard["undefended_accuracy"][1]
    assert search.restore("black").validate()["defended_accuracy"] == leaderboard["defended_accuracy"][1]
