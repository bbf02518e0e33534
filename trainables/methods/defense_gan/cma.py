"""CMA-ES for many images at once, with the default constants of Hansen and Ostermeier.

Sampling uses a Cholesky factor of the covariance, which is much cheaper than an eigendecomposition.
"""

import math

import torch
from torch import Tensor

State = dict[str, Tensor]


def create_state(mean: Tensor, sigma: float) -> State:
    """Return the initial state for `mean` (images, size) and the step size `sigma`."""
    image_count, latent_size = mean.shape
    return {
        "mean": mean,
        "sigma": mean.new_full((image_count,), sigma),
        "covariance": torch.eye(latent_size, dtype=mean.dtype, device=mean.device).repeat(image_count, 1, 1),
        "sigma_path": torch.zeros_like(mean),
        "covariance_path": torch.zeros_like(mean),
    }


def sample_candidates(state: State, normal_samples: Tensor) -> Tensor:
    """Transform standard normal samples (images, population, size) into candidates of the same shape."""
    cholesky_factor = torch.linalg.cholesky_ex(state["covariance"]).L
    return state["mean"][:, None] + state["sigma"][:, None, None] * (normal_samples @ cholesky_factor.mT)


def update_state(state: State, normal_samples: Tensor, candidates: Tensor, losses: Tensor, generation: Tensor) -> State:
    """Return the state after one generation.

    Args:
        state: The state from which `candidates` were sampled.
        normal_samples: The argument that `sample_candidates` received.
        candidates: Its result.
        losses: Of shape (images, population); lower is better.
        generation: Each image's generation number, starting at 1.
    """
    population_size, latent_size = normal_samples.shape[1:]
    parent_count = population_size // 2
    weights = math.log(parent_count + 0.5) - torch.arange(1, parent_count + 1, dtype=torch.float64).log()
    weights /= weights.sum()
    mu_effective = 1 / float(weights.square().sum())
    weights = weights.to(normal_samples)
    c_path = 4 / (latent_size + 4)
    c_sigma = (mu_effective + 2) / (latent_size + mu_effective + 3)
    c_one = 2 / ((latent_size + 1.3) ** 2 + mu_effective)
    c_mu = min(1 - c_one, 2 * (mu_effective - 2 + 1 / mu_effective) / ((latent_size + 2) ** 2 + mu_effective))
    damping = 1 + 2 * max(0, math.sqrt((mu_effective - 1) / (latent_size + 1)) - 1) + c_sigma
    expected_norm = math.sqrt(latent_size) * (1 - 1 / (4 * latent_size) + 1 / (21 * latent_size**2))

    parent_indices = losses.argsort(dim=1, stable=True)[:, :parent_count, None]
    parents = candidates.take_along_dim(parent_indices, 1)
    parent_steps = (parents - state["mean"][:, None]) / state["sigma"][:, None, None]
    mean_step = weights @ parent_steps
    whitened_step = weights @ normal_samples.take_along_dim(parent_indices, 1)
    sigma_path = (1 - c_sigma) * state["sigma_path"]
    sigma_path += math.sqrt(c_sigma * (2 - c_sigma) * mu_effective) * whitened_step
    relative_norm = sigma_path.norm(dim=1) / expected_norm
    unbiased_norm = relative_norm / (1 - (1 - c_sigma) ** (2 * generation)).sqrt()
    h_sigma = (unbiased_norm < 1.4 + 2 / (latent_size + 1)).to(normal_samples)[:, None]
    path_gain = math.sqrt(c_path * (2 - c_path) * mu_effective)
    covariance_path = (1 - c_path) * state["covariance_path"] + h_sigma * path_gain * mean_step

    covariance_decay = 1 - c_one - c_mu + (1 - h_sigma[..., None]) * c_one * c_path * (2 - c_path)
    directions = torch.cat(
        [math.sqrt(c_one) * covariance_path[:, None], (c_mu * weights).sqrt()[:, None] * parent_steps], 1
    )
    return {
        "mean": state["mean"] + state["sigma"][:, None] * mean_step,
        # The lower bound keeps the division by sigma finite after convergence.
        "sigma": (state["sigma"] * ((relative_norm - 1) * c_sigma / damping).exp()).clamp(min=1e-4),
        "covariance": (covariance_decay * state["covariance"]).baddbmm_(directions.mT, directions),
        "sigma_path": sigma_path,
        "covariance_path": covariance_path,
    }
