import gzip
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch
import torchvision
from torchvision.transforms import functional

from sweepyard.spaces import InputError
from sweepyard.trainables.data.datasets import identify_dataset, open_data
from sweepyard.trainables.data.device_images import augment_images

RNG = np.random.default_rng(0)
COLOR_IMAGES = RNG.integers(256, size=(60, 3, 32, 32), dtype=np.uint8)
GRAY_IMAGES = RNG.integers(256, size=(60, 28, 28), dtype=np.uint8)
TEST_COLOR_IMAGES = 255 - COLOR_IMAGES
TEST_GRAY_IMAGES = GRAY_IMAGES // 2
LABELS = np.arange(60, dtype=np.uint8) % 10
DATASET_NAMES = ("digits", "mnist", "fashion-mnist", "cifar10", "cifar100", "svhn")


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def write_mnist(directory, suffix="", separator="-", images=GRAY_IMAGES, test_images=TEST_GRAY_IMAGES):
    for split, pixels in (("train", images), ("t10k", test_images)):
        write_file(
            directory / f"{split}-images{separator}idx3-ubyte{suffix}",
            struct.pack(">4I", 2051, 60, 28, 28) + pixels.tobytes(),
        )
        write_file(
            directory / f"{split}-labels{separator}idx1-ubyte{suffix}", struct.pack(">2I", 2049, 60) + LABELS.tobytes()
        )


def write_cifar(root, name, *, is_binary):
    files = {"train": slice(60), "test": slice(60)}
    if name == "cifar10":
        files = {f"data_batch_{index + 1}": slice(12 * index, 12 * index + 12) for index in range(5)}
        files["test_batch"] = slice(60)
    python_directory, binary_directory = {
        "cifar10": ("cifar-10-batches-py", "cifar-10-batches-bin"),
        "cifar100": ("cifar-100-python", "cifar-100-binary"),
    }[name]
    for file_name, rows in files.items():
        pixels = (TEST_COLOR_IMAGES if file_name.startswith("test") else COLOR_IMAGES)[rows].reshape(-1, 3072)
        labels = LABELS[rows]
        if is_binary:
            coarse_labels = [np.zeros_like(labels)] if name == "cifar100" else []
            write_file(
                root / binary_directory / f"{file_name}.bin",
                np.column_stack([*coarse_labels, labels, pixels]).tobytes(),
            )
        else:
            key = "labels" if name == "cifar10" else "fine_labels"
            write_file(root / python_directory / file_name, pickle.dumps({"data": pixels, key: labels.tolist()}, 2))


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_binary_and_python_cifar_versions_are_equal(tmp_path, name):
    references = []
    for is_binary in (True, False):
        write_cifar(tmp_path / str(is_binary), name, is_binary=is_binary)
        assert identify_dataset(None, tmp_path / str(is_binary), DATASET_NAMES) == name
        references.append(open_data(name, tmp_path / str(is_binary)))
        assert np.array_equal(references[-1].test().images, TEST_COLOR_IMAGES)
        assert np.array_equal(references[-1].test().labels, LABELS)
    assert references[0].fingerprint == references[1].fingerprint


@pytest.mark.parametrize(
    ("directory", "root", "suffix", "separator"),
    [
        ("MNIST/raw", "", ".gz", "-"),
        ("mnist", "", "", "."),
        ("MNIST/raw", "MNIST", "", "-"),
        ("any", "any", ".gz", "-"),
    ],
)
def test_mnist_matches_torchvision_in_every_layout(tmp_path, directory, root, suffix, separator):
    write_mnist(tmp_path / "reference" / "MNIST" / "raw")
    expected = torchvision.datasets.MNIST(tmp_path / "reference", train=False)
    write_mnist(tmp_path / "data" / directory, suffix, separator)
    actual = open_data("mnist", tmp_path / "data" / root).test()
    assert np.array_equal(actual.images[:, 0], expected.data)
    assert np.array_equal(actual.labels, expected.targets)


def test_svhn_matches_torchvision(tmp_path, monkeypatch):
    for split, images in (("train", COLOR_IMAGES), ("test", TEST_COLOR_IMAGES)):
        scipy.io.savemat(tmp_path / f"{split}_32x32.mat", {"X": images.transpose(2, 3, 1, 0), "y": LABELS[:, None] + 1})
    monkeypatch.setattr(torchvision.datasets.SVHN, "_check_integrity", lambda self: True)
    expected = torchvision.datasets.SVHN(tmp_path, "test")
    actual = open_data("svhn", tmp_path).test()
    assert np.array_equal(actual.images, expected.data)
    assert np.array_equal(actual.labels, expected.labels)


def test_splits_partition_training_set_and_changed_data_is_detected(tmp_path):
    write_mnist(tmp_path / "MNIST")
    data = open_data("mnist", tmp_path)
    train, validation = ({image.tobytes() for image in split.images} for split in (data.train(), data.validation()))
    assert len(train) == 54
    assert len(validation) == 6
    assert len(train | validation) == 60
    write_mnist(tmp_path / "MNIST", images=255 - GRAY_IMAGES)
    with pytest.raises(InputError, match="has changed"):
        data.require_same(open_data("mnist", tmp_path))


def test_fashion_mnist_does_not_match_mnist_and_ambiguous_root_is_rejected(tmp_path):
    write_mnist(tmp_path / "FashionMNIST" / "raw")
    with pytest.raises(InputError, match="not found"):
        open_data("mnist", tmp_path / "FashionMNIST")
    write_cifar(tmp_path, "cifar10", is_binary=True)
    with pytest.raises(InputError, match="fashion-mnist and cifar10"):
        identify_dataset(None, tmp_path, DATASET_NAMES)


def test_error_names_damaged_or_missing_file(tmp_path):
    write_cifar(tmp_path, "cifar10", is_binary=True)
    batch_path = tmp_path / "cifar-10-batches-bin" / "data_batch_3.bin"
    batch_path.write_bytes(batch_path.read_bytes()[:-5])
    with pytest.raises(InputError, match=r"data_batch_3\.bin.*multiple of the record size"):
        open_data("cifar10", tmp_path)
    batch_path.unlink()
    with pytest.raises(InputError, match=r"data_batch_3\.bin is missing"):
        open_data("cifar10", tmp_path)


def test_cifar_pickle_cannot_run_code(tmp_path):
    class CodeExecutingPayload:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    write_cifar(tmp_path, "cifar10", is_binary=False)
    write_file(tmp_path / "cifar-10-batches-py" / "data_batch_1", pickle.dumps(CodeExecutingPayload()))
    with pytest.raises(InputError, match="references the global"):
        open_data("cifar10", tmp_path)
    assert not Path("executed").exists()


def test_download_is_opt_in_and_uses_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(torchvision.datasets, "MNIST", lambda root, download: write_mnist(root / "MNIST" / "raw"))
    with pytest.raises(InputError, match=r"data\.download"):
        open_data("mnist", None)
    assert open_data("mnist", None, download=True).folder == str(tmp_path / "cache/sweepyard/data/MNIST/raw")


def test_augmentation_yields_exactly_torchvision_crops_and_flips():
    torch.manual_seed(0)
    image = torch.from_numpy(COLOR_IMAGES[0, :, :6, :6])
    padded_images = [functional.pad(variant, [1]) for variant in (image, functional.hflip(image))]
    crops = [
        functional.crop(variant, top, left, 6, 6) for variant in padded_images for top in range(3) for left in range(3)
    ]
    actual = augment_images(image.expand(400, -1, -1, -1), mirror=True, shift=1)
    assert {augmented.numpy().tobytes() for augmented in actual} == {crop.numpy().tobytes() for crop in crops}


def test_real_mnist_and_cifar10_have_known_statistics(real_data):
    mnist = open_data("mnist", real_data)
    cifar = open_data("cifar10", real_data)
    assert len(mnist.train().labels) == 55_000
    assert len(mnist.validation().labels) == 5_000
    assert mnist.test().labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert cifar.test().labels[:5].tolist() == [3, 8, 8, 0, 6]
    assert cifar.train().images.mean((0, 2, 3)) == pytest.approx([125.3, 123.0, 113.9], abs=1)
