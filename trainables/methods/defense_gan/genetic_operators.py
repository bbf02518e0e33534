"""Genetic operators for many populations at once. They receive their random numbers and draw none.

`genes` has the shape (images, individuals, genes). Adjacent individuals form pairs; an odd last one is unpaired.
"""

import torch
from torch import Tensor

BLEND_ROUNDS = 5


def select_by_tournament(fitness: Tensor, entrant_indices: Tensor) -> Tensor:
    """Return each tournament's first entrant with the lowest fitness. Entrants are (images, tournaments, size)."""
    entrant_fitness = fitness.gather(1, entrant_indices.flatten(1)).view_as(entrant_indices)
    return entrant_indices.gather(2, entrant_fitness.argmin(2, keepdim=True))[..., 0]


def apply_blend_crossover_(genes: Tensor, pair_mask: Tensor, gene_indices: Tensor, weights: Tensor) -> None:
    """Blend the pairs in `pair_mask` in place, at one of `gene_indices` (images, pairs, rounds) per round."""
    first, second = _split_pairs(genes)
    for gene_index, weight in zip(gene_indices.split(1, 2), (weights * pair_mask[..., None]).split(1, 2), strict=True):
        first_gene = first.gather(2, gene_index)
        second_gene = second.gather(2, gene_index)
        first_gene = first_gene - weight * (first_gene - second_gene)
        first.scatter_(2, gene_index, first_gene)
        blended_gene = first_gene + weight * (first_gene - second_gene)
        second.scatter_(2, gene_index, torch.where(pair_mask[..., None], blended_gene, second_gene))


def apply_uniform_crossover_(genes: Tensor, swap_mask: Tensor) -> None:
    """Exchange the genes in `swap_mask` (images, pairs, genes) in place."""
    first, second = _split_pairs(genes)
    new_first = torch.where(swap_mask, second, first)
    new_second = torch.where(swap_mask, first, second)
    first.copy_(new_first)
    second.copy_(new_second)


def apply_gaussian_mutation_(genes: Tensor, mutation_mask: Tensor, normal_samples: Tensor, sigma: float) -> None:
    """Add `sigma * normal_samples` in place to the genes in `mutation_mask`."""
    genes.add_(normal_samples * mutation_mask, alpha=sigma)


def _split_pairs(genes: Tensor) -> tuple[Tensor, Tensor]:
    paired_count = genes.shape[1] // 2 * 2
    return genes[:, 0:paired_count:2], genes[:, 1:paired_count:2]
