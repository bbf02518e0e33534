"""Cama's preprocessing, networks and measures, against independent references."""

import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pytest
import references
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, metrics
from torch.nn import functional as F
from torchvision import models

from sweepyard.spaces import InputError
from sweepyard.trainables.methods.cama import distortion, simulator
from sweepyard.trainables.methods.cama.demosaic import DEMOSAICERS, create_bayer_masks, remosaic_images, sample_mosaic
from sweepyard.trainables.methods.cama.networks.classifiers import Classifier, StridedProjection
from sweepyard.trainables.methods.cama.networks.discriminator import Discriminator
from sweepyard.trainables.methods.cama.networks.front_end import FrontEnd
from sweepyard.trainables.methods.cama.networks.image_to_image import EncoderDecoder
from sweepyard.trainables.methods.cama.options import GanOptions
from sweepyard.trainables.methods.cama.prnu import extract_prnu
from sweepyard.trainables.training.modules import copy_for_inference

SAMPLE_IMAGE = data.astronaut()
WINDOWS = st.tuples(st.integers(0, 300), st.integers(0, 300), st.integers(32, 131), st.integers(32, 131))


def convert_to_batch(pixels):
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)[None].float()


@settings(max_examples=10)
@given(WINDOWS)
def test_prnu_agrees_with_pywavelets(window):
    top, left, height, width = window
    pixels = SAMPLE_IMAGE[top : top + height, left : left + width]
    expected = [references.extract_prnu(channel.astype(float)) for channel in pixels.transpose(2, 0, 1)]
    np.testing.assert_allclose(extract_prnu(convert_to_batch(pixels))[0], expected, atol=2e-3)


def test_prnu_keeps_the_linear_pattern_and_is_zero_on_a_flat_image():
    rows = torch.randn(64, 1, generator=torch.Generator().manual_seed(0))
    noisy = 128 + 0.3 * rows + 2 * torch.randn(64, 64, generator=torch.Generator().manual_seed(1))
    assert np.corrcoef(extract_prnu(noisy[None, None])[0, 0].mean(1), rows[:, 0])[0, 1] > 0.5
    assert not extract_prnu(torch.full((1, 3, 32, 32), 77.0)).any()


@settings(max_examples=10)
@given(WINDOWS)
def test_remosaicing_agrees_with_colour_demosaicing(window):
    top, left, height, width = window
    pixels = SAMPLE_IMAGE[top : top + height, left : left + width]
    actual = remosaic_images(convert_to_batch(pixels))[0].permute(1, 2, 0)
    np.testing.assert_allclose(actual, references.remosaic_image(pixels.astype(float)), atol=1e-3)


@pytest.mark.parametrize("name", DEMOSAICERS)
@pytest.mark.parametrize("pattern", ["RGGB", "GRBG", "GBRG", "BGGR"])
def test_every_demosaicer_restores_a_constant_color(name, pattern):
    flat = torch.tensor([10.0, 120, 250]).view(1, 3, 1, 1).expand(1, 3, 12, 12)
    masks = create_bayer_masks(pattern, flat)
    torch.testing.assert_close(DEMOSAICERS[name](sample_mosaic(flat, masks), masks), flat)


def test_simulated_cameras_keep_the_scene_and_devices_keep_their_pattern():
    scene = SAMPLE_IMAGE[None, 100:180, 200:280]
    renderings = [simulator.render_images(camera, 0, scene, [0]) for camera in simulator.CAMERAS]
    assert all(metrics.peak_signal_noise_ratio(scene[:, 8:-8, 8:-8], rendering) > 25 for rendering in renderings)
    assert len({rendering.tobytes() for rendering in renderings}) == 6

    def estimate_sensor_pattern(device, seed):
        gray = np.full((16, 80, 80, 3), 200, np.uint8)
        return simulator.render_images(simulator.CAMERAS[1], device, gray, [seed]).mean((0, 3)).ravel()

    assert np.corrcoef(estimate_sensor_pattern(0, 1), estimate_sensor_pattern(0, 2))[0, 1] > 0.7
    assert np.corrcoef(estimate_sensor_pattern(0, 1), estimate_sensor_pattern(1, 2))[0, 1] < 0.2


def test_the_published_generator_equals_one_with_label_planes():
    body = EncoderDecoder(4, 1, 5, 0.0).eval()
    images = torch.rand(3, 3, 16, 16)
    labels = torch.tensor([4, 0, 2])
    torch.nn.init.normal_(body.last.bias)
    planes = F.one_hot(labels, 5)[..., None, None].expand(-1, -1, 16, 16)
    weight = torch.cat([body.first.weight, body.planes.transpose(0, 1)], 1)
    first = F.conv2d(F.pad(torch.cat([images, planes], 1), (3,) * 4, "reflect"), weight)
    expected = body.last(F.pad(body.rest(first), (3,) * 4, "reflect"))
    torch.testing.assert_close(body(images, labels), expected)
    torch.testing.assert_close(copy_for_inference(body)(images, labels), expected)


def test_the_fixed_front_ends_are_the_published_filters():
    image = convert_to_batch(SAMPLE_IMAGE[:16, :16])
    kernel = np.array(
        [[-1, 2, -2, 2, -1], [2, -6, 8, -6, 2], [-2, 8, -12, 8, -2], [2, -6, 8, -6, 2], [-1, 2, -2, 2, -1]]
    )
    expected = ndimage.correlate(image[0].sum(0).numpy(), kernel / 12, mode="constant")
    np.testing.assert_allclose(FrontEnd("fixed_hpf")(image, None)[0, 0], expected, atol=1e-3)
    actual = FrontEnd("rgb+finite_difference")(image, None)
    np.testing.assert_array_equal(actual[:, 3:6, :, 3:], np.diff(image, 3, 3))
    np.testing.assert_array_equal(actual[:, 6:, 3:], np.diff(image, 3, 2))


def test_constrained_kernels_are_valid_initially_and_when_their_sum_vanishes():
    front = FrontEnd("con_conv")
    for _ in range(2):
        assert (front.kernels[..., 2, 2] == -1).all()
        assert front.kernels.sum((2, 3)).abs().max() < 1e-4
        front.kernels.data.zero_()
        front.project_kernels()


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50", "vgg11", "vgg19"])
def test_classifiers_have_torchvisions_weight_counts(name):
    with torch.device("meta"):
        backbone = Classifier(name, "rgb", 6, width=1, patch=64, dropout=0, efficient=False).body
        reference = models.get_model(f"{name}_bn").features if "vgg" in name else models.get_model(name)

    def count_kernel_weights(network):
        return sum(value.numel() for value in network.parameters() if value.dim() == 4)

    assert count_kernel_weights(backbone) == count_kernel_weights(reference)


@pytest.mark.parametrize(("kind", "side"), [("patch", 14), ("pixel", 64)])
def test_the_discriminators_have_the_published_outputs(kind, side):
    discriminator = Discriminator(GanOptions(dis_type=kind, dis_width=4), 6)
    assert discriminator(
        discriminator.extract_features(torch.rand(2, 3, 64, 64), None), torch.tensor([0, 5])
    ).shape == (2, 1, side, side)


def test_psnr_agrees_with_scikit_image_and_stays_finite():
    original = convert_to_batch(SAMPLE_IMAGE[:32, :32])
    changed = (original + 5 * torch.randn(original.shape)).round().clamp(0, 255)
    expected = metrics.peak_signal_noise_ratio(original.numpy(), changed.numpy(), data_range=255)
    assert float(distortion.compute_psnr(changed, original)) == pytest.approx(expected, abs=1e-3)
    assert expected < float(distortion.compute_psnr(original, original)) < 100
    assert float(distortion.compute_ssim(changed, original)) < float(distortion.compute_ssim(original, original))
    assert float(distortion.compute_ssim(original, original)) == pytest.approx(1)


@pytest.mark.slow
def test_lpips_runs_on_the_named_weights_and_never_on_random_ones(tmp_path, monkeypatch):
    import lpips

    alexnet = models.alexnet()
    torch.save({f"features.{name}": value for name, value in alexnet.features.state_dict().items()}, tmp_path / "a.pth")
    with warnings.catch_warnings(action="ignore"), monkeypatch.context() as patch:
        patch.setattr(torch, "load", partial(torch.load, weights_only=False))  # For the package's legacy file format.
        oracle = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False)
    for name, value in oracle.net.state_dict().items():
        value.copy_(alexnet.features.state_dict()[name.partition(".")[2]])
    first = convert_to_batch(SAMPLE_IMAGE[:64, :64])
    second = convert_to_batch(SAMPLE_IMAGE[8:72, :64])
    actual = distortion.load_lpips("alex", str(tmp_path / "a.pth"))(first, second)
    torch.testing.assert_close(actual, oracle(first / 127.5 - 1, second / 127.5 - 1).flatten())
    with pytest.raises(InputError, match="does not hold the weights"):
        distortion.load_lpips("vgg", str(tmp_path / "a.pth"))


@pytest.mark.parametrize(("stride", "side"), [(1, 8), (2, 8), (2, 7)])
def test_strided_projection_equals_strided_convolution(stride, side):
    projection = StridedProjection(4, 8, stride)
    images = torch.randn(2, 4, side, side)
    torch.testing.assert_close(projection(images), F.conv2d(images, projection.weight, stride=stride))


NARROW_RESNET_SCRIPT = """
import torch
from sweepyard.trainables.methods.cama.networks.classifiers import Classifier

torch.set_num_threads(1)
for architecture, width in [("resnet18", 1 / 16), ("resnet18", 3 / 32), ("resnet50", 1 / 16)]:
    classifier = Classifier(architecture, "rgb", 6, width=width, patch=32, dropout=0, efficient=False)
    classifier.to(memory_format=torch.channels_last)
    for side in (16, 32, 64) * 3:
        images = torch.randn(16, 3, side, side).contiguous(memory_format=torch.channels_last)
        classifier(images, None).sum().backward()
"""


@pytest.mark.slow
def test_narrow_resnet_backward_pass_does_not_abort_on_one_thread():
    process = subprocess.run([sys.executable, "-c", NARROW_RESNET_SCRIPT], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
