"""Cama's data layouts, splits and patch sampling."""

import json

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from support import build_plan, run_sweep
from tiny import CAMA

from sweepyard.search.planning.planner import run_preflight_checks
from sweepyard.search.state.status import Status
from sweepyard.spaces import InputError
from sweepyard.trainables.methods.cama.crops import CropDataset
from sweepyard.trainables.methods.cama.data import list_camera_images, open_data
from sweepyard.trainables.methods.cama.options import PatchOptions
from sweepyard.trainables.methods.cama.splits import split_by_device


def write_jpeg(path, model=None, serial=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if model:
        exif[ExifTags.Base.Model] = model
    if serial:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.BodySerialNumber] = serial
    noise = np.random.default_rng(list(str(path).encode())).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path, "JPEG", exif=exif)


def write_dresden(root, device_counts, image_count=4):
    for model, device_count in device_counts.items():
        for device in range(device_count):
            for index in range(image_count):
                write_jpeg(root / model.partition("_")[2] / f"{model}_{device}_{index}.JPG")
    return root


def open_and_partition(root):
    """Return the data reference, its partition, and the devices of each party."""
    data = open_data(None, root)
    partition = split_by_device(list_camera_images(data))
    devices = {}
    for split, images in partition.splits.items():
        party = split.removesuffix("_train").removesuffix("_validation")
        devices.setdefault(party, set()).update(image.device for image in images)
    return data, partition, devices


def test_dresden_is_split_by_device_as_published(tmp_path):
    device_counts = {"Olympus_mju_1050SW": 5, "Praktica_DCZ5.9": 5, "Rollei_RCP-7325XS": 3, "Nikon_D70": 2}
    data, partition, devices = open_and_partition(write_dresden(tmp_path / "d", device_counts))
    assert data.name == "dresden"
    assert partition.models == [*device_counts][:2]
    assert partition.outdist_models == ["Rollei_RCP-7325XS"]
    assert devices == {
        "adversary": {"00", "01"},
        "examiner": {"02", "03"},
        "test": {"04"},
        "outdist": {"00", "01"},
        "outdist_test": {"02"},
    }
    assert "1 of 4 models unused" in data.note


@pytest.mark.parametrize(("count", "note"), [(1, "share devices"), (2, "shares the examiner's"), (3, None), (4, None)])
def test_shared_devices_are_reported_and_no_image_is_in_two_splits(tmp_path, count, note):
    data, partition, devices = open_and_partition(
        write_dresden(tmp_path / "d", {"A_x": count, "B_y": count}, image_count=8)
    )
    digests = [image.file.digest for images in partition.splits.values() for image in images]
    assert len(digests) == len(set(digests)) == 16 * count
    assert bool(devices["adversary"] & devices["examiner"]) == (count == 1)
    assert bool(devices["test"] & devices["examiner"]) == (count < 3)
    assert (note or f"devices per model: {count} by file name") in data.note
    assert ("share" in data.note) == (count < 3)
    assert (note or "dresden") in build_plan("cama", data={"root": tmp_path / "d"}).data_label


def test_exif_takes_precedence_over_directories_and_serial_numbers_are_devices(tmp_path):
    for index in range(36):
        write_jpeg(
            tmp_path / "p" / f"20{index % 2}" / f"IMG_2020_12_{index}.jpg",
            "Y" if index < 18 else "X 1\0",
            str(index % 3),
        )
    data, partition, devices = open_and_partition(tmp_path / "p")
    assert data.name == "exif"
    assert partition.models == ["X 1", "Y"]
    assert devices["test"] == {"2"}


def test_directory_layout_ignores_suffix_case_hidden_files_and_duplicates(tmp_path):
    for index in range(16):
        write_jpeg(tmp_path / "p" / ["Café one", "two"][index % 2] / f"{index}.{'JPEG' if index else 'jpg'}")
    before = open_data(None, tmp_path / "p")
    (tmp_path / "p" / "two" / "._1.JPEG").write_bytes(b"resource fork")
    (tmp_path / "p" / "two" / "copy.jpg").write_bytes((tmp_path / "p" / "two" / "1.JPEG").read_bytes())
    after = open_data(None, tmp_path / "p")
    assert after == before
    assert after.name == "folders"
    assert after.note == f"{before.note}; 1 duplicate image dropped"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([f"{split}2017/{index}.jpg" for split in ("train", "val") for index in range(8)], "set data.name"),
        ([f"a/{index}.jpg" for index in range(8)] + ["b/0.jpg"], "b has too few images"),
        ([f"{model}/{index}.jpg" for model in "ab" for index in range(8)] + ["loose.jpg"], "loose.jpg is outside"),
    ],
)
def test_ambiguous_layouts_are_rejected(tmp_path, names, message):
    for name in names:
        write_jpeg(tmp_path / "p" / name)
    with pytest.raises(InputError, match=message):
        open_data(None, tmp_path / "p")


def test_small_and_damaged_images_are_reported_before_any_trial(tmp_path):
    root = write_dresden(tmp_path / "d", {"A_x": 2, "B_y": 2})
    with pytest.raises(InputError, match=r"is 32 x 32, smaller than crops\.size=256"):
        run_preflight_checks(build_plan("cama", data={"root": root}))
    (root / "x" / "A_x_0_1.JPG").write_bytes((root / "x" / "A_x_0_1.JPG").read_bytes()[:900])
    with pytest.raises(InputError, match=r"A_x_0_1\.JPG is damaged"):
        open_data(None, root)


class ExaminerPatchOptions(PatchOptions):
    party = "examiner"


@pytest.mark.parametrize("random_crops", [False, True])
def test_patches_are_class_balanced_symmetries_of_the_same_region_in_both_arrays(tmp_path, random_crops):
    pixels = np.stack(np.mgrid[:6, :32, :32], 3).astype(np.uint8)  # The channels are the row, y and x.
    np.save(tmp_path / "pixels.npy", pixels)
    splits = {"adversary_train": [0], "examiner_train": [0, 0, 0, 0, 1]}
    (tmp_path / "index.json").write_text(json.dumps({"models": ["a", "b"], "outdist": [], "splits": splits}))
    options = ExaminerPatchOptions(patch=16, batch_size=400, random_crops=random_crops)
    torch.manual_seed(0)
    crops = CropDataset(tmp_path, torch.device("cpu"))
    labels, patches, derived_patches = next(crops.sample_patches(options, -pixels[1:].astype(np.float16)))
    assert torch.equal(patches, -derived_patches)
    assert torch.equal(labels == 1, patches[:, 0, 0, 0] == 5)
    assert 160 < labels.sum() < 240
    assert patches[:, 0].min() == 1
    corners = patches[:, 1:].amin((2, 3), keepdim=True)
    assert (corners % 16 == 0).all() != random_crops
    assert len((patches[:, 1:] - corners).unique(dim=0)) == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("directory", "layout", "model_count"), [("cameras", "exif", 6), ("dresden_sample", "dresden", 3)]
)
def test_pipeline_runs_on_real_images(real_data, directory, layout, model_count):
    sweep = run_sweep("cama", data={"root": real_data / directory}, preset="demo", config=CAMA, trials=1, epochs=1)
    assert sweep.trials[0].status is Status.FINISHED
    assert sweep.plan.data["name"] == layout
    assert next(iter(sweep.stages.values())).results[0].metrics["models"] == model_count
    assert "too few devices" in sweep.plan.data_label
