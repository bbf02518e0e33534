"""L-infinity attacks on images in [0, 1]."""

import math

import torch
from torch import Tensor

from .base import (
    Loss,
    Model,
    compute_cross_entropy,
    compute_input_gradient,
    compute_loss_and_gradient,
    compute_margin,
    select_images,
)

_GRADIENT_MOMENTUM = 0.75
_MAX_SQUARE_SIDE_LENGTH = 3


def take_sign_step(images: Tensor, direction: Tensor, epsilon: float) -> Tensor:
    return images.add(direction.sign(), alpha=epsilon).clamp_(0, 1)


def _compute_bounds(images: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    return (images - epsilon).clamp_(min=0), (images + epsilon).clamp_(max=1)


def _sample_random_start(images: Tensor, epsilon: float) -> Tensor:
    return torch.empty_like(images).uniform_(-epsilon, epsilon).add_(images).clamp_(0, 1)


def run_fgsm(model: Model, images: Tensor, labels: Tensor, *, epsilon: float) -> Tensor:
    return take_sign_step(images, compute_input_gradient(model, images, labels), epsilon)


def run_pgd(
    model: Model,
    images: Tensor,
    labels: Tensor,
    *,
    epsilon: float,
    step_size: float,
    steps: int,
    eot_sample_count: int = 1,
    random_start: bool = True,
    linear_decay: bool = False,
) -> Tensor:
    """Projected gradient optimizer from one start. Returns the last iterate.

    With `linear_decay`, the step falls linearly from `step_size` to `step_size / steps`.
    """
    bounds = _compute_bounds(images, epsilon)
    attacked = _sample_random_start(images, epsilon) if random_start else images
    for step_index in range(steps):
        current_step_size = step_size * (1 - step_index / steps) if linear_decay else step_size
        attacked = take_sign_step(
            attacked, compute_input_gradient(model, attacked, labels, eot_sample_count), current_step_size
        )
        attacked.clamp_(*bounds)
    return attacked


def run_momentum_pgd(
    model: Model,
    images: Tensor,
    labels: Tensor,
    *,
    epsilon: float,
    steps: int,
    eot_sample_count: int = 1,
    loss_function: Loss = compute_cross_entropy,
) -> Tensor:
    """Run PGD on a moving average of normalized gradients, with a step that falls linearly from `2 * epsilon`.

    The first steps span the whole L-infinity ball, so they cross regions where the local gradient is uninformative.
    The moving average reduces the gradient variance of a randomized `model` without additional `eot_sample_count`.
    """
    bounds = _compute_bounds(images, epsilon)
    attacked = _sample_random_start(images, epsilon)
    velocity = torch.zeros_like(images)
    for step_index in range(steps):
        image_gradient = compute_loss_and_gradient(model, attacked, labels, eot_sample_count, loss_function).gradient
        gradient_norm = image_gradient.abs().mean((1, 2, 3), keepdim=True).clamp_(min=torch.finfo(images.dtype).tiny)
        velocity = _GRADIENT_MOMENTUM * velocity + image_gradient / gradient_norm
        step_size = 2 * epsilon * (1 - step_index / steps)
        attacked = take_sign_step(attacked, velocity, step_size).clamp_(*bounds)
    return attacked


def run_apgd(
    model: Model,
    images: Tensor,
    labels: Tensor,
    *,
    epsilon: float,
    steps: int,
    eot_sample_count: int = 1,
    loss_function: Loss = compute_cross_entropy,
) -> Tensor:
    """Run Auto-PGD (Croce and Hein, ICML 2020) on `loss_function`, summed over `eot_sample_count` calls.

    Each image has its own step size, which is halved, from the best point so far, when progress has stalled.

    Returns:
        For each image a misclassified iterate if there was one, and else the one with the highest loss.
    """
    bounds = _compute_bounds(images, epsilon)
    point = previous_point = _sample_random_start(images, epsilon)
    loss, gradient, _ = compute_loss_and_gradient(model, point, labels, eot_sample_count, loss_function)
    best_point = adversarial_point = point
    best_gradient = gradient
    best_loss = best_loss_at_check = loss
    has_succeeded = torch.zeros_like(labels, dtype=torch.bool)
    step_sizes = torch.full_like(loss, 2 * epsilon)
    increase_counts = torch.zeros_like(loss)
    is_halved = torch.ones_like(has_succeeded)
    check_interval = max(int(0.22 * steps), 1)
    steps_since_check = 0
    for step_index in range(steps):
        target_point = (point + step_sizes.view(-1, 1, 1, 1) * gradient.sign()).clamp(*bounds)
        step_weight = 0.75 if step_index else 1.0
        next_point = point + step_weight * (target_point - point) + (1 - step_weight) * (point - previous_point)
        previous_point = point
        point = next_point.clamp(*bounds)
        previous_loss = loss
        loss, gradient, is_misclassified = compute_loss_and_gradient(
            model, point, labels, eot_sample_count, loss_function
        )
        increase_counts = increase_counts + (loss > previous_loss)
        is_best = loss > best_loss
        best_point = select_images(is_best, point, best_point)
        best_gradient = select_images(is_best, gradient, best_gradient)
        best_loss = torch.maximum(loss, best_loss)
        adversarial_point = select_images(is_misclassified & (is_best | ~has_succeeded), point, adversarial_point)
        has_succeeded = has_succeeded | is_misclassified
        steps_since_check += 1
        if steps_since_check == check_interval:
            is_halved = (increase_counts < 0.75 * check_interval) | (~is_halved & (best_loss <= best_loss_at_check))
            step_sizes = torch.where(is_halved, step_sizes / 2, step_sizes)
            point = select_images(is_halved, best_point, point)
            gradient = select_images(is_halved, best_gradient, gradient)
            best_loss_at_check = best_loss
            increase_counts = torch.zeros_like(increase_counts)
            steps_since_check = 0
            check_interval = max(check_interval - max(int(0.03 * steps), 1), int(0.06 * steps), 1)
    return select_images(has_succeeded, adversarial_point, best_point)


@torch.no_grad()
def run_square_attack(
    model: Model, images: Tensor, labels: Tensor, *, initial_images: Tensor, epsilon: float, query_count: int
) -> Tensor:
    """Raise the margin of `initial_images` by random search, within `epsilon` of `images`.

    This is the Square attack (Andriushchenko et al., ECCV 2020) with a warm start and small squares: each query moves
    one square to a vertex of the ball. It uses no gradient. `model` must be deterministic.
    """
    image_count, channel_count, height, width = images.shape
    device = images.device

    def sample_interval_masks(axis_length: int, side_length: int) -> Tensor:
        starts = torch.randint(max(axis_length - side_length, 0) + 1, (image_count, 1), device=device)
        offsets = torch.arange(axis_length, device=device) - starts
        return (offsets >= 0) & (offsets < side_length)

    best_images = initial_images
    best_margins = compute_margin(model(best_images), labels)
    for query_index in range(query_count):
        side_length = math.ceil(_MAX_SQUARE_SIDE_LENGTH * (1 - query_index / query_count))
        row_masks = sample_interval_masks(height, side_length)[:, None, :, None]
        column_masks = sample_interval_masks(width, side_length)[:, None, None, :]
        vertices = take_sign_step(images, torch.randn(image_count, channel_count, 1, 1, device=device), epsilon)
        candidates = torch.where(row_masks & column_masks, vertices, best_images)
        margins = compute_margin(model(candidates), labels)
        best_images = select_images(margins >= best_margins, candidates, best_images)
        best_margins = torch.maximum(margins, best_margins)
    return best_images
