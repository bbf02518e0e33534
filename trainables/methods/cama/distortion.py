"""Distortion measures. Each takes outputs and originals with values from 0 to 255, and returns a value per image."""

import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.training.pretrained import load_pretrained_weights

type DistortionMeasure = Callable[[Tensor, Tensor], Tensor]

_DEFAULT_VGG_WEIGHTS = "timm/vgg16.tv_in1k"


def compute_psnr(outputs: Tensor, originals: Tensor) -> Tensor:
    """Return the PSNR in dB. An unchanged image counts as having one value off by 1, so that means stay finite."""
    errors = (outputs - originals).square().mean((1, 2, 3)).clamp(min=1 / originals[0].numel())
    return 10 * torch.log10(255**2 / errors)


def compute_ssim(outputs: Tensor, originals: Tensor) -> Tensor:
    """Return the structural similarity, with Gaussian windows."""
    from skimage.metrics import structural_similarity

    settings = {"data_range": 255, "channel_axis": 0, "gaussian_weights": True, "use_sample_covariance": False}
    pairs = zip(outputs.cpu().numpy(), originals.cpu().numpy(), strict=True)
    return torch.tensor([structural_similarity(*pair, **settings) for pair in pairs])


@cache
def load_lpips(network: str, weights_source: str | None) -> DistortionMeasure:
    """Load LPIPS, whose linear layers come with the `lpips` package.

    Args:
        network: `alex` or `vgg`.
        weights_source: The ImageNet weights. None means torchvision's for `alex` and the hub's for `vgg`.

    Raises:
        InputError: If the weights cannot be loaded.
    """
    import lpips

    weights_source = weights_source or (_DEFAULT_VGG_WEIGHTS if network == "vgg" else None)
    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            model = lpips.LPIPS(net=network, pretrained=False, pnet_rand=weights_source is not None, verbose=False)
    except OSError as error:
        raise InputError(f"cannot download AlexNet for LPIPS ({error}); set lpips_weights, or use lpips=vgg") from None
    # The package's own file predates the zip format, which `weights_only` requires. It is as trusted as its code.
    linear_weights_path = Path(lpips.__file__).parent / "weights" / "v0.1" / f"{network}.pth"
    model.load_state_dict(torch.load(linear_weights_path, map_location="cpu", weights_only=False), strict=False)
    if weights_source:
        layers = nn.Sequential(*(layer for block in model.net.children() for layer in block))
        load_pretrained_weights(nn.ModuleDict({"features": layers}), weights_source, f"{network} for LPIPS")
    return lambda outputs, originals: model.to(outputs.device)(outputs / 255, originals / 255, normalize=True).flatten()
