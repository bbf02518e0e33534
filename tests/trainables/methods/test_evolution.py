"""The vectorized genetic operators and CMA-ES against DEAP's, with the same random numbers."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from deap import base, tools
from deap import cma as deap_cma
from hypothesis import given
from hypothesis import strategies as st

from sweepyard.trainables.methods.defense_gan import cma, genetic_operators


class MinimizedFitness(base.Fitness):
    weights = (-1.0,)


class Individual(list):
    def __init__(self, genes, value):
        super().__init__(genes)
        self.fitness = MinimizedFitness((value,))


def patch_deap_random(module, **sequences):
    """Patch `random` in `deap.tools.<module>`, so that each named function returns the values in `sequences`."""
    streams = {name: iter(values) for name, values in sequences.items()}
    random_functions = {name: lambda *_, stream=stream: next(stream) for name, stream in streams.items()}
    return mock.patch(f"deap.tools.{module}.random", SimpleNamespace(**random_functions))


with_random_populations = given(seed=st.integers(0, 1000), size=st.integers(2, 9))


def draw_genes(seed, size):
    torch.manual_seed(seed)
    return torch.randn(2, size, 6, dtype=torch.float64)


@with_random_populations
def test_tournament_selection_matches_deap(seed, size):
    torch.manual_seed(seed)
    fitness = torch.randint(4, (2, size)).double()
    entrants = torch.randint(size, (2, size, 3))
    for image, winners in enumerate(genetic_operators.select_by_tournament(fitness, entrants)):
        population = [Individual([index], float(value)) for index, value in enumerate(fitness[image])]
        with patch_deap_random("selection", choice=[population[index] for index in entrants[image].flatten()]):
            assert [winner[0] for winner in tools.selTournament(population, size, 3)] == winners.tolist()


@with_random_populations
def test_uniform_crossover_matches_deap(seed, size):
    genes = draw_genes(seed, size)
    expected = genes.tolist()
    draws = torch.rand(2, size // 2, 6)
    for image, population in enumerate(expected):
        with patch_deap_random("crossover", random=draws[image].flatten().tolist()):
            for first, second in zip(population[::2], population[1::2], strict=False):
                tools.cxUniform(first, second, 0.3)
    genetic_operators.apply_uniform_crossover_(genes, draws < 0.3)
    assert genes.tolist() == expected


@with_random_populations
def test_gaussian_mutation_matches_deap(seed, size):
    genes = draw_genes(seed, size)
    expected = genes.tolist()
    draws = torch.rand(genes.shape)
    normal = torch.randn_like(genes)
    with patch_deap_random("mutation", random=draws.flatten().tolist(), gauss=(0.2 * normal[draws < 0.4]).tolist()):
        for individual in (individual for population in expected for individual in population):
            tools.mutGaussian(individual, 0, 0.2, 0.4)
    genetic_operators.apply_gaussian_mutation_(genes, draws < 0.4, normal, 0.2)
    np.testing.assert_allclose(genes, expected, atol=1e-12)


@with_random_populations
def test_blend_crossover_matches_its_definition(seed, size):
    genes = draw_genes(seed, size)
    pair_mask = torch.rand(2, size // 2) < 0.6
    gene_indices = torch.randint(6, (2, size // 2, 5))
    expected = genes.clone()
    weights = torch.rand(2, size // 2, 5).double()
    for image, pair in pair_mask.nonzero():
        first = expected[image, 2 * pair]
        second = expected[image, 2 * pair + 1]
        for gene_index, beta in zip(gene_indices[image, pair], weights[image, pair], strict=True):
            first[gene_index] -= beta * (first[gene_index] - second[gene_index])
            second[gene_index] = first[gene_index] + beta * (first[gene_index] - second[gene_index])
    genetic_operators.apply_blend_crossover_(genes, pair_mask, gene_indices, weights)
    torch.testing.assert_close(genes, expected)


def evaluate_ellipsoid(points):
    return (points.square() * torch.logspace(0, 3, points.shape[-1])).sum(-1)


@pytest.mark.parametrize("population", [8, 21])
def test_cma_es_update_matches_deap(population):
    torch.manual_seed(0)
    state = cma.create_state(torch.ones(1, 10, dtype=torch.float64), 0.5)
    deap_strategy = deap_cma.Strategy(np.ones(10), 0.5, lambda_=population)
    for generation in range(1, 30):
        normal = torch.randn(1, population, 10, dtype=torch.float64)
        candidates = cma.sample_candidates(state, normal)
        losses = evaluate_ellipsoid(candidates)
        # DEAP whitens with the symmetric root, not the Cholesky factor: the same path in a rotated frame.
        rotation = (deap_strategy.B / deap_strategy.diagD) @ deap_strategy.B.T @ np.linalg.cholesky(deap_strategy.C)
        deap_strategy.ps = rotation @ state["sigma_path"][0].numpy()
        deap_strategy.update(
            [Individual(genes, loss) for genes, loss in zip(candidates[0].tolist(), losses[0].tolist(), strict=True)]
        )
        state = cma.update_state(state, normal, candidates, losses, torch.tensor([generation]))
        for key, expected in (
            ("mean", deap_strategy.centroid),
            ("sigma", deap_strategy.sigma),
            ("covariance", deap_strategy.C),
        ):
            np.testing.assert_allclose(state[key][0], expected, rtol=1e-6, atol=1e-9)


def test_cma_es_solves_an_ill_conditioned_problem():
    torch.manual_seed(0)
    state = cma.create_state(torch.ones(3, 10), 0.5)
    for generation in range(1, 400):
        normal = torch.randn(3, 12, 10)
        candidates = cma.sample_candidates(state, normal)
        state = cma.update_state(
            state, normal, candidates, evaluate_ellipsoid(candidates), torch.full((3,), generation)
        )
    assert evaluate_ellipsoid(state["mean"]).max() < 1e-5
