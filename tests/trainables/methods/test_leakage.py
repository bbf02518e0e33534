"""Splits are disjoint by decoded content, test data is fingerprinted, and stored sweeps keep their own splits."""

import json
import shutil
import struct
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ExifTags, Image
from test_tamper_data import write_coco

from sweepyard.search.planning.data_sources import reopen_data
from sweepyard.spaces import InputError
from sweepyard.trainables import load_method
from sweepyard.trainables.data import datasets, image_index, image_io
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.data.duplicates import find_duplicates
from sweepyard.trainables.data.reader_versions import CURRENT_READER, RELEASE_0_2_READER
from sweepyard.trainables.methods.cama import data as cama_data
from sweepyard.trainables.methods.cama.devices import infer_directory_device
from sweepyard.trainables.methods.cama.splits import split_by_device
from sweepyard.trainables.methods.face_privacy import data as face_data
from sweepyard.trainables.methods.face_privacy.options import FacesOptions
from sweepyard.trainables.methods.face_privacy.selection import select_faces
from sweepyard.trainables.methods.tamper import data as tamper_data

COPY_KINDS = ["metadata", "format", "rotation"]
TRAIN_IMAGES = np.random.default_rng(0).integers(256, size=(60, 28, 28), dtype=np.uint8)
TEST_IMAGES = TRAIN_IMAGES // 2


def write_mnist(root, images=TRAIN_IMAGES, test_images=TEST_IMAGES):
    labels = np.arange(60, dtype=np.uint8) % 10
    for prefix, pixels in (("train", images), ("t10k", test_images)):
        (root / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, 60, 28, 28) + pixels.tobytes())
        (root / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 60) + labels.tobytes())


def write_image(path, seed, *, channel_count=3, serial=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if serial:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.BodySerialNumber] = serial
    pixels = np.random.default_rng(seed).integers(256, size=(32, 32, channel_count), dtype=np.uint8)
    Image.fromarray(pixels).save(path, exif=exif)
    return path


def write_copy(source, target_stem, kind):
    """Write the pixels of `source` to a file with other bytes, and return its path."""
    target = target_stem.with_name(target_stem.name + {"metadata": source.suffix, "format": ".bmp"}.get(kind, ".png"))
    target.parent.mkdir(parents=True, exist_ok=True)
    with Image.open(source) as image:
        if kind == "metadata":
            target.write_bytes(source.read_bytes() + b"trailer of an editor")
        elif kind == "format":
            image.save(target)
        else:
            image.transpose(Image.Transpose.ROTATE_90).save(target)
    return target


def write_list(root, split, names):
    lines = [f"{name} 2 2 20 20 {['tamper', 'authentic'][index % 2]}\n" for index, name in enumerate(names)]
    (root / f"{split}_filter.txt").write_text("".join(lines))


def write_listed_images(root, count=60):
    return [write_image(root / f"p{index}.jpg", index).name for index in range(count)]


def write_people(root, image_counts):
    for person_index, (person, count) in enumerate(image_counts.items()):
        for index in range(count):
            write_image(root / person / f"{index}.jpg", [person_index, index])
    rows = [f"{person},{index % 2}\n" for index, person in enumerate(image_counts)]
    (root / "attributes.csv").write_text("person,Male\n" + "".join(rows))
    return root


def write_cameras(root, subdirectories):
    for model_index, model in enumerate(("Canon", "Nikon")):
        for directory_index, subdirectory in enumerate(subdirectories):
            for index in range(4):
                write_image(root / model / subdirectory / f"{index}.jpg", [model_index, directory_index, index])
    return root


def count_shared_images(splits):
    """`splits` holds PIL images. The oracle compares sorted pixels, independently of `digest_pixels`."""
    split_keys = [{np.sort(np.asarray(image), axis=None).tobytes() for image in split} for split in splits]
    return sum(map(len, split_keys)) - len(set().union(*split_keys))


def convert_to_stored(data):
    """Return the reference as release 0.2 stored it."""
    return DataRef(**{name: asdict(data)[name] for name in ("name", "folder", "fingerprint", "note")})


def list_symmetries(pixels):
    return [np.rot90(start, turns) for start in (pixels, pixels[::-1]) for turns in range(4)]


SMALL_IMAGES = arrays(np.uint8, st.tuples(st.integers(1, 3), st.integers(1, 3), st.just(3)), elements=st.integers(0, 1))


@given(SMALL_IMAGES, SMALL_IMAGES)
def test_pixel_digests_are_equal_exactly_for_symmetries(first, second):
    digests = {image_index.digest_pixels(Image.fromarray(pixels)) for pixels in list_symmetries(first)}
    is_symmetry = any(np.array_equal(pixels, second) for pixels in list_symmetries(first))
    assert len(digests) == 1
    assert (image_index.digest_pixels(Image.fromarray(second)) in digests) == is_symmetry


@given(*[arrays(np.uint8, st.tuples(st.integers(1, 8), st.just(16)), elements=st.sampled_from([0, 128]))] * 2)
def test_find_duplicates_matches_pairwise_comparison(images, reference_images):
    expected = (images[:, None] == reference_images[None]).all(2).any(1)
    assert find_duplicates(images, reference_images).tolist() == expected.tolist()


def test_images_are_decoded_once_and_again_after_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    paths = [write_image(tmp_path / f"{index}.png", index) for index in range(3)]
    decoded_paths = []
    decode = image_io.decode_rgb
    monkeypatch.setattr(
        image_io, "decode_rgb", lambda content, path: decoded_paths.append(path) or decode(content, path)
    )
    first = image_index.index_images(paths, CURRENT_READER, "")
    assert image_index.index_images(paths, CURRENT_READER, "") == first
    assert sorted(decoded_paths) == paths
    write_image(paths[0], 1)
    assert image_index.index_images(paths, CURRENT_READER, "")[0].pixel_digest == first[1].pixel_digest


def test_tamper_refuses_a_test_list_within_the_training_list(cli, home, tmp_path):
    names = write_listed_images(tmp_path / "lists", 40)
    write_list(tmp_path / "lists", "train", names)
    write_list(tmp_path / "lists", "test", names[:20])
    status, _, error_text = cli("run", "tamper", "preset=demo", "data.root=lists")
    assert status == 2
    assert "20 of the 20 test images" in error_text
    assert "train_filter.txt (p0.jpg with p0.jpg," in error_text
    assert not home.exists()


@pytest.mark.parametrize("kind", COPY_KINDS)
def test_tamper_list_splits_share_no_image(tmp_path, kind):
    names = write_listed_images(tmp_path)
    copies = [write_copy(tmp_path / name, tmp_path / f"copy{index}", kind).name for index, name in enumerate(names)]
    write_list(tmp_path, "train", names[:40] + copies[:30])
    write_list(tmp_path, "test", names[40:] + copies[30:40])
    data = tamper_data.open_data(None, tmp_path)
    splits = tamper_data.read_list_splits(data, include_test=True)
    images = [[Image.open(tmp_path / sample.name) for sample in split] for split in splits.values()]
    assert count_shared_images(images) == 0
    assert sorted(sample.name for sample in splits["test"]) == names[40:]
    assert "30 duplicate images kept in the split of the original" in data.note
    assert "10 of 30 test images excluded" in data.note


def test_tamper_excludes_test_splices_with_a_training_source(tmp_path):
    def write_splice(donor, host):
        return write_image(tmp_path / f"Tp_{donor}_{host}_1_2_3_4_dog.png", [donor, host]).name

    training_names = [write_splice(index, index + 100) for index in range(20)]
    training_names.append(write_image(tmp_path / "renamed.png", 7).name)
    write_list(tmp_path, "train", training_names)
    renamed_source = write_image(tmp_path / "COCO_train2014_000000000600.png", 7).name
    disjoint_name = write_splice(500, 501)
    overlapping_names = [write_splice(3, 502), write_splice(503, 104), renamed_source, write_splice(600, 504)]
    write_list(tmp_path, "test", [disjoint_name, *overlapping_names])
    splits = tamper_data.read_list_splits(tamper_data.open_data(None, tmp_path), include_test=True)
    assert [sample.name for sample in splits["test"]] == [disjoint_name]


def test_a_changed_test_list_blocks_only_what_reads_it(tmp_path):
    method = load_method("tamper")
    names = write_listed_images(tmp_path)
    write_list(tmp_path, "train", names[:40])
    write_list(tmp_path, "test", names[40:50])
    stored = tamper_data.open_data(None, tmp_path)
    write_list(tmp_path, "test", names[50:])
    current = reopen_data(method, stored, require_test=True)
    assert current.test_fingerprint not in ("", stored.test_fingerprint)
    assert len(tamper_data.read_list_splits(current, include_test=True)["test"]) == 10
    with pytest.raises(InputError, match=r"test data in .* has changed"):
        tamper_data.read_list_splits(stored, include_test=True)
    write_list(tmp_path, "test", names[:10])
    assert reopen_data(method, stored).fingerprint == stored.fingerprint
    with pytest.raises(InputError, match="10 of the 10 test images"):
        reopen_data(method, stored, require_test=True)


@pytest.mark.parametrize("kind", ["metadata", "format"])
def test_coco_splits_share_no_image(tmp_path, kind):
    root = write_coco(tmp_path / "coco")
    content = json.loads((root / "annotations/instances_train2017.json").read_text())
    for image in content["images"]:
        source = root / "train2017" / image["file_name"]
        image["file_name"] = write_copy(source, root / "val2017" / f"copy{image['id']}", kind).name
    (root / "annotations/instances_val2017.json").write_text(json.dumps(content))
    data = tamper_data.open_data(None, root)
    splits = tamper_data.read_source_image_splits(data).values()
    assert [len(split) for split in splits] == [14, 3, 3]
    assert count_shared_images([[image.read() for image in split] for split in splits]) == 0
    assert data.note == "20 duplicate images dropped"


@pytest.mark.parametrize("kind", COPY_KINDS)
@pytest.mark.parametrize("layout", ["folders", "celeba"])
def test_face_splits_share_no_image_and_no_copy_is_an_unseen_person(tmp_path, layout, kind):
    root = write_people(tmp_path / "faces", {"p0": 8, "p1": 8, "a": 0, "b": 1, "c": 0})
    for path in list(root.glob("p?/*.jpg")):
        write_copy(path, path.with_name(f"{path.stem} (1)"), kind)
    write_copy(root / "p0/0.jpg", root / "a/0", kind)
    write_copy(root / "b/0.jpg", root / "c/0", kind)
    if layout == "celeba":
        people = {path.relative_to(root).as_posix(): path.parent.name for path in root.glob("*/*")}
        (root / "identity.csv").write_text("".join(f"{name},{person}\n" for name, person in people.items()))
        rows = [f"{name},{int(person == 'p1')}\n" for name, person in people.items()]
        (root / "list_attr.csv").write_text("file,Male\n" + "".join(rows))
    data = face_data.open_data(None, root)
    splits = select_faces(data, FacesOptions(people=2, attributes=("Male",))).splits.values()
    assert data.name == layout
    assert [len(split) for split in splits] == [8, 4, 4, 1, 0, 0]
    assert count_shared_images([[face.read() for face in split] for split in splits]) == 0
    assert data.note == "18 duplicate images dropped"


@pytest.mark.parametrize("kind", COPY_KINDS)
def test_cama_keeps_one_copy_across_devices_and_refuses_one_across_models(tmp_path, kind):
    root = write_cameras(tmp_path / "cameras", ["device1", "device2", "device3"])
    write_copy(root / "Canon/device1/0.jpg", root / "Canon/device3/copy", kind)
    data = cama_data.open_data(None, root)
    splits = split_by_device(cama_data.list_camera_images(data)).splits.values()
    assert sum(map(len, splits)) == 24
    assert count_shared_images([[image.file.read() for image in split] for split in splits]) == 0
    assert "may share devices" in data.note
    assert "1 duplicate image dropped" in data.note
    write_copy(root / "Canon/device2/1.jpg", root / "Nikon/device1/copy", kind)
    with pytest.raises(InputError, match=r"Nikon/device1/copy\.\w+ and .*Canon/device2/1\.jpg are the same image"):
        cama_data.open_data(None, root)


def test_simulated_cameras_use_duplicate_scenes_once(tmp_path):
    for name in write_listed_images(tmp_path, 20):
        write_copy(tmp_path / name, tmp_path / f"copy-{name}", "format")
    data = cama_data.open_data("simulated", tmp_path)
    assert len(cama_data.list_scenes(data)) == 20
    assert data.note.endswith("20 duplicate images dropped")


@pytest.mark.parametrize(
    ("subdirectories", "expected_note"),
    [
        (
            ["2026-01", "2026-02", "2026-03"],
            "too few devices to split by: adversary, examiner and test share devices; "
            "devices per model: 1 assumed (not devices: 2026-01, 2026-02, 2026-03)",
        ),
        (
            ["beach", "city", "forest"],
            "the devices are not known to be different cameras, so splits may share devices; "
            "devices per model: 3 by subdirectory (beach, city, forest)",
        ),
        (["body A", "body B", "body C"], "devices per model: 3 by subdirectory (body A, body B, body C)"),
    ],
)
def test_dry_run_shows_the_inferred_devices(cli, tmp_path, subdirectories, expected_note):
    root = write_cameras(tmp_path / "cameras", subdirectories)
    assert cama_data.open_data(None, root).note == expected_note
    status, output_text, _ = cli("run", "cama", "preset=demo", f"data.root={root}", "config.crops.size=32", "--dry-run")
    assert status == 0
    assert expected_note in " ".join(output_text.split())


def test_images_without_a_serial_number_are_not_known_to_be_another_device(tmp_path):
    for index in range(24):
        serial = [None, "SERIAL-1", "SERIAL-2"][index % 3]
        write_image(tmp_path / ["Canon", "Nikon"][index % 2] / f"{index}.jpg", index, serial=serial)
    note = cama_data.open_data(None, tmp_path).note
    assert note.endswith("may share devices; devices per model: 2 by serial number and 1 assumed")


@pytest.mark.parametrize(
    "name",
    ["2026", "2026_01_15", "20260115", "15.01.2026", "Jan", "03 March", "Rome 2025", "100CANON", "train", "day 2"],
)
def test_a_date_or_grouping_is_no_device(name):
    assert infer_directory_device(name) == ""


@pytest.mark.parametrize("name", ["0", "02", "A", "D01", "device3", "Mark", "6012345"])
def test_any_other_subdirectory_is_a_device(name):
    assert infer_directory_device(name) == name


def test_catalogue_splits_share_no_image(tmp_path):
    write_mnist(
        tmp_path,
        images=np.concatenate([TRAIN_IMAGES[:30]] * 2),
        test_images=np.concatenate([TRAIN_IMAGES[:5], TEST_IMAGES[5:]]),
    )
    data = datasets.open_data("mnist", tmp_path)
    splits = [data.train(), data.validation(), data.test()]
    assert count_shared_images([split.images for split in splits]) == 0
    assert [len(split.labels) for split in splits] == [48, 6, 55]
    assert data.note.startswith("6 duplicate images dropped; 5 of 60 test images excluded")
    stored = convert_to_stored(datasets.open_data("mnist", tmp_path, reader_version=RELEASE_0_2_READER))
    assert stored.fingerprint != data.fingerprint
    assert len(stored.train().labels) == 54
    assert "6 duplicate images not dropped" in reopen_data(load_method("pni"), stored).note


def test_a_changed_catalogue_test_set_blocks_only_what_reads_it(tmp_path):
    method = load_method("pni")
    write_mnist(tmp_path)
    stored = datasets.open_data("mnist", tmp_path)
    write_mnist(tmp_path, test_images=255 - TEST_IMAGES)
    assert np.array_equal(reopen_data(method, stored).test().images[:, 0], 255 - TEST_IMAGES)
    with pytest.raises(InputError, match=r"test data in .* has changed"):
        stored.test()
    write_mnist(tmp_path, test_images=TRAIN_IMAGES)
    assert reopen_data(method, stored).note == "no usable test set"
    with pytest.raises(InputError, match="every image in the mnist test files is also in the training files"):
        reopen_data(method, stored, require_test=True)


def open_with_both_readers(method_name, root):
    module = {"cama": cama_data, "face-privacy": face_data, "tamper": tamper_data}[method_name]
    return convert_to_stored(module.open_data(None, root, RELEASE_0_2_READER)), module.open_data(None, root)


@pytest.mark.parametrize("method_name", ["cama", "face-privacy", "tamper"])
@pytest.mark.parametrize("addition", ["opaque alpha", "alpha", "duplicate"])
def test_readers_share_a_fingerprint_exactly_if_they_see_the_same_data(tmp_path, method_name, addition):
    root = write_people(tmp_path / "data", {"Canon": 20, "Nikon": 20})
    if addition == "duplicate":
        write_copy(root / "Canon/0.jpg", root / "Canon/added", "metadata")
    elif addition == "alpha":
        write_image(root / "Canon/added.png", 99, channel_count=4)
    else:
        Image.new("RGBA", (32, 32), (1, 2, 3, 255)).save(root / "Canon/added.png")
    write_list(root, "train", sorted(path.relative_to(root) for path in root.glob("*/*")))
    stored, current = open_with_both_readers(method_name, root)
    assert (stored.fingerprint == current.fingerprint) == (addition == "opaque alpha")
    shutil.move(root, tmp_path / "moved")
    reopened = reopen_data(load_method(method_name), stored, str(tmp_path / "moved"))
    assert reopened.reader_version == RELEASE_0_2_READER
    assert ("1 duplicate image not dropped" in reopened.note) == (addition == "duplicate")


def test_a_stored_sweep_keeps_its_files_devices_and_pixels(tmp_path):
    root = write_cameras(tmp_path / "cameras", ["2026-01", "2026-02", "2026-03"])
    transparent_path = write_image(root / "Canon/2026-01/alpha.png", 99, channel_count=4)
    Image.fromarray(np.full((32, 32), 4095, np.uint16)).save(root / "Canon/2026-01/12-bit.tif")
    stored = convert_to_stored(cama_data.open_data(None, root, RELEASE_0_2_READER))
    Image.new("RGB", (32, 32)).save(root / "Canon/2026-01/new.jfif", "JPEG")
    reopened = reopen_data(load_method("cama"), stored)
    images = {image.file.path.name: image for image in cama_data.list_camera_images(stored)}
    assert "new.jfif" not in images
    assert images["alpha.png"].device == "2026-01"
    assert np.array_equal(images["alpha.png"].file.read(), np.asarray(Image.open(transparent_path))[..., :3])
    assert images["12-bit.tif"].file.read().getpixel((0, 0)) == (16, 16, 16)
    assert "may share devices" in reopened.note


@pytest.mark.parametrize("open_data", [cama_data.open_data, face_data.open_data, tamper_data.open_data])
def test_generated_data_has_a_test_fingerprint(open_data):
    assert open_data(None, None).test_fingerprint
