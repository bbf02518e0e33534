"""One step of each search algorithm. A step updates `batch.state`, and draws only from the batch's random streams."""

import torch
from torch import Tensor

from . import cma, genetic_operators
from .options import SearchOptions
from .search_batch import SearchBatch


def run_descent_step(batch: SearchBatch, options: SearchOptions) -> None:
    """Take one step of gradient descent with momentum."""
    state = batch.state
    gradient, state["fitness"] = batch.compute_gradient(state["latents"])
    state["velocity"] = gradient.add_(state["velocity"], alpha=options.momentum)
    state["latents"] = state["latents"].sub(state["velocity"], alpha=options.lr)


def run_genetic_step(batch: SearchBatch, options: SearchOptions) -> None:
    """Run one generation of the genetic algorithm. Only individuals that changed are evaluated again."""
    state = batch.state
    if state["turn"][0] == 1:
        state["fitness"] = batch.compute_fitness(state["latents"])
        return
    parent_indices, offspring = create_offspring(batch, options)
    is_changed = (offspring != state["latents"].take_along_dim(parent_indices[..., None], 1)).any(2)
    state["fitness"] = torch.where(
        is_changed, batch.compute_fitness(offspring, is_changed), state["fitness"].gather(1, parent_indices)
    )
    state["latents"] = offspring


def run_memetic_step(batch: SearchBatch, options: SearchOptions) -> None:
    """Take a descent step, and run a generation every `local_steps` steps on the fitness that it computed."""
    state = batch.state
    run_descent_step(batch, options)
    if state["turn"][0] % options.local_steps == 0:
        parent_indices, state["latents"] = create_offspring(batch, options)
        state["velocity"] = state["velocity"].take_along_dim(parent_indices[..., None], 1)


def create_offspring(batch: SearchBatch, options: SearchOptions) -> tuple[Tensor, Tensor]:
    """Apply selection, blend crossover, uniform crossover and mutation. Return parent indices and offspring."""
    latents = batch.state["latents"]
    _, population_size, gene_count = latents.shape
    pair_count = population_size // 2
    round_count = genetic_operators.BLEND_ROUNDS

    def draw_integers(upper_bound: int, *shape: int) -> Tensor:
        return (batch.draw_uniform(*shape) * upper_bound).long().clamp_(max=upper_bound - 1)

    parent_indices = genetic_operators.select_by_tournament(
        batch.state["fitness"], draw_integers(population_size, population_size, options.tournament)
    )
    offspring = latents.take_along_dim(parent_indices[..., None], 1)
    blend_mask = batch.draw_uniform(pair_count) < options.blend
    crossover_mask = batch.draw_uniform(pair_count, 1) < options.crossover
    gene_indices = 1 + draw_integers(gene_count - 2, pair_count, round_count)
    blend_weights = batch.draw_uniform(pair_count, round_count)
    genetic_operators.apply_blend_crossover_(offspring, blend_mask, gene_indices, blend_weights)
    swap_mask = crossover_mask & (batch.draw_uniform(pair_count, gene_count) < options.swap)
    genetic_operators.apply_uniform_crossover_(offspring, swap_mask)
    individual_mask = batch.draw_uniform(population_size, 1) < options.mutation
    mutation_mask = individual_mask & (batch.draw_uniform(population_size, gene_count) < options.gene_mutation)
    genetic_operators.apply_gaussian_mutation_(
        offspring, mutation_mask, batch.draw_normal(population_size, gene_count), options.sigma
    )
    return parent_indices, offspring


def run_cma_step(batch: SearchBatch, options: SearchOptions) -> None:
    """Run one generation of CMA-ES."""
    state = batch.state
    normal_samples = batch.draw_normal(options.population, batch.generator.latent_size)
    candidates = cma.sample_candidates(state, normal_samples)
    state |= cma.update_state(state, normal_samples, candidates, batch.compute_fitness(candidates), state["turn"])


def run_random_search_step(batch: SearchBatch, options: SearchOptions) -> None:
    """Evaluate `population` new vectors from the prior."""
    batch.compute_fitness(batch.draw_normal(options.population, batch.generator.latent_size))
