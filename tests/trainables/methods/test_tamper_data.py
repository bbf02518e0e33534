"""Image lists, COCO annotation files and synthesized splices."""

import io
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as masks
from support import build_plan, run_sweep

from sweepyard.search.planning.data_sources import reopen_data
from sweepyard.search.state.status import Status
from sweepyard.spaces import InputError
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.methods.tamper import METHOD
from sweepyard.trainables.methods.tamper.data import open_data
from sweepyard.trainables.methods.tamper.labels import AUTHENTIC, TAMPERED, Sample
from sweepyard.trainables.methods.tamper.options import SamplesOptions
from sweepyard.trainables.methods.tamper.sources import coco, lists, splicing
from sweepyard.trainables.methods.tamper.sources.list_parser import read_rows

VALID_LIST = "a b.png 1.5 2 30 4.05e+01 tamper\nc.JPG 0 1 2 3 authentic\n"
EXPECTED_ROWS = [("a b.png", (1.5, 2, 30, 40.5), TAMPERED), ("c.JPG", (0, 1, 2, 3), AUTHENTIC)]
TINY = {"config.images.size": 32, "trials": 1, "epochs": 1}


def parse_list_content(directory, content):
    (directory / "list.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return [(row.name, row.corners, row.label) for row in read_rows(directory / "list.txt")]


def write_lists(root, pair_count=20):
    """Write splices and their donors in the distributed layout, with the image modes that real files have."""
    rng = np.random.default_rng(0)
    lines = []
    for directory in ("train2014", "coco_synthetic"):
        (root / directory).mkdir(parents=True)
    for pair_index in range(pair_count):
        splice = f"Tp_{pair_index}_{pair_index + 100}_1.0_2.0_3.0_4.0_dog.png"
        donor = f"COCO_train2014_{pair_index:012d}.jpg"
        image = Image.fromarray(rng.integers(256, size=(40, 80, 3), dtype=np.uint8))
        image.convert(["RGB", "RGBA", "L"][pair_index % 3]).save(root / "coco_synthetic" / splice)
        image.convert(["RGB", "CMYK", "L"][pair_index % 3]).save(root / "train2014" / donor)
        lines += [f"{splice} 8.000000e+00 10 40 30 tamper", f"{donor} 20 0 100 60 authentic"]
    (root / "train_filter.txt").write_text("\n".join(lines) + "\n")
    return root


def write_coco(root, count=20):
    """Write a COCO data set. Each image has a green rectangle, and a red value that identifies the image."""
    (root / "annotations").mkdir(parents=True)
    (root / "train2017").mkdir()
    content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "hot dog"}]}
    for index in range(count):
        pixels = np.full((64, 96, 3), (12 * index, 0, 0), np.uint8)
        left = 12 + 2 * index
        pixels[16:44, left : left + 30] = (12 * index, 255, 0)
        Image.fromarray(pixels).save(root / "train2017" / f"{index}.png")
        rle = masks.encode(np.asfortranarray(pixels[..., 1] // 255))
        segmentation = [[left, 16, left + 30, 16, left + 30, 44, left, 44]]
        segmentation = segmentation if index % 2 else rle | {"counts": rle["counts"].decode()}
        content["images"].append({"id": index, "file_name": f"{index}.png", "width": 96, "height": 64})
        content["annotations"].append({"image_id": index, "category_id": 1, "segmentation": segmentation})
    (root / "annotations" / "instances_train2017.json").write_text(json.dumps(content))
    return root


@pytest.mark.parametrize(
    "content",
    [
        VALID_LIST,
        ",filename,width,height,class,xmin,xmax,ymin,ymax\n0,a b.png,9,9,tamper,1.5,30,2,40.5\n"
        "1,c.JPG,9,9,authentic,0,2,1,3",
        "\ufeff" + VALID_LIST.replace("\n", "\r\n"),
        VALID_LIST.replace("\n", "\r"),
        "My splices, 2026\n\nFile X1 Y1 X2 Y2 Label\n" + VALID_LIST.replace("\n", "  \n\n# note\n"),
        '"a b.png","1.5",2,30,40.5,"Tampered"\n,,,,,\nc.JPG, 0, 1, 2, 3, AUTHENTIC,,',
        "file;xmin;ymin;xmax;ymax;label\na b.png;1,5;2;30;40,5;tamper\n;;;;;\nc.JPG;0;1;2;3;authentic",
        "a b.png\t1,5\t2\t30\t40.5\ttamper\t\nc.JPG   0  1  2  3   authentic",
    ],
)
def test_list_formats_parse_to_same_rows(tmp_path, content):
    assert parse_list_content(tmp_path, content) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("d.png 1 2 3 tamper", "line 3 has 4 values"),
        ("d.png 1 2 3 4 forged", "line 3: the label 'forged'"),
        ("d.png 5 2 3 4 tamper", "line 3: the box 5 2 3 4 is inverted"),
        ("d.png;1,200;2;1,400;4;tamper", "line 3: 1,200 could be 1200 or 1.2000"),
        ("d.png;0,5;2;1.400;4;tamper", "line 3: 1.400 could be 1400 or 1.4000"),
        ("d.png 1 nan 3 4 tamper", "line 3: the coordinate 'nan'"),
        ("d 1 2 3 4 tamper", "line 3 does not start with the name of an image"),
    ],
)
def test_invalid_row_error_names_its_line(tmp_path, line, message):
    with pytest.raises(InputError, match=rf"list\.txt, {message}"):
        parse_list_content(tmp_path, VALID_LIST + line)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("picture x1 x2 y1 y2 label\n" + VALID_LIST, "other columns"),
        ("file,x,y,w,h,label\n" + VALID_LIST, "other columns"),
        ("d 1 2 3 4 tamper\n" + VALID_LIST, "line 1"),
        ("d 1 2 3 4 tampr\n" + VALID_LIST, "line 1"),
        (VALID_LIST.encode("utf-16"), "UTF-8"),
        ("\n", "no image"),
    ],
)
def test_ambiguous_list_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        parse_list_content(tmp_path, content)


def test_distributed_lists_match_numpy_loadtxt(real_data):
    for path in (real_data / "coco_synthetic_lists").glob("*.txt"):
        rows = read_rows(path)
        assert np.array_equal([row.corners for row in rows], np.loadtxt(path, usecols=(1, 2, 3, 4)))
        assert [row.label for row in rows] == [TAMPERED, AUTHENTIC] * 100


def test_rows_of_one_file_merge_and_boxes_are_clipped(tmp_path):
    root = write_lists(tmp_path / "data")
    with (root / "train_filter.txt").open("a") as file:
        file.write("COCO_train2014_000000000003.jpg -5 0 40 10 authentic 20 0 100 60 authentic\n")
    samples = {sample.name: sample for sample in lists.read_list(root, "train")}
    assert len(samples) == 40
    assert samples["train2014/COCO_train2014_000000000003.jpg"].boxes == [(0, 0, 0.5, 0.25), (0.25, 0, 1, 1)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.png 1 2 3 4 tamper", "there is no image missing.png"),
        ("invalid.png 1 2 3 4 tamper", "invalid.png is not an image"),
        ("COCO_train2014_000000000003.jpg 90 0 99 9 authentic", "outside"),
        ("COCO_train2014_000000000003.jpg 20 0 100 60 tamper", "other label"),
    ],
)
@pytest.mark.parametrize("split", ["train", "test"])
def test_invalid_list_is_rejected_before_anything_is_written(cli, home, tmp_path, split, line, message):
    root = write_lists(tmp_path / "data")
    (root / "invalid.png").write_text("hello")
    (root / f"{split}_filter.txt").write_text((root / "train_filter.txt").read_text() + line)
    status, _, error_text = cli("run", "tamper", f"data.root={root}")
    assert status == 2
    assert f"{split}_filter.txt, line 41" in error_text
    assert message in error_text
    assert not home.exists()


@given(st.lists(st.tuples(st.integers(0, 150), st.integers(0, 150)), min_size=20, max_size=60, unique=True))
def test_listed_validation_shares_no_donor_or_host_with_training(pairs):
    pairs = [*pairs, (1000, 1001), (1002, 1003), (1004, 1005)]
    samples = [
        Sample("", f"{donor_id}-{host_id}", [], [TAMPERED], [str(donor_id), str(host_id)])
        for donor_id, host_id in pairs
    ]
    samples += [Sample("", str(donor_id), [], [AUTHENTIC], [str(donor_id)]) for donor_id in dict(pairs)]
    splits = lists.split_samples(samples)
    training_sources, validation_sources = (
        {source for sample in split for source in sample.sources} for split in splits.values()
    )
    assert not training_sources & validation_sources
    assert sum(map(len, splits.values())) == len(samples)
    assert {sample.classes[0] for sample in splits["validation"]} == {TAMPERED, AUTHENTIC}


@pytest.mark.slow
def test_list_data_trains_and_fingerprint_depends_on_content_not_location(tmp_path):
    root = write_lists(tmp_path / "data")
    sweep = run_sweep("tamper", TINY, preset="demo", data={"root": root})
    assert sweep.trials[0].status is Status.FINISHED
    assert "image_auc" in sweep.trials[0].results[0].metrics
    shutil.copytree(root, tmp_path / "copy")
    assert open_data(None, tmp_path / "copy").fingerprint == sweep.plan.data["fingerprint"]
    reopen_data(METHOD, DataRef(**sweep.plan.data))
    Image.new("RGB", (80, 40)).save(root / "train2014" / "COCO_train2014_000000000003.jpg")
    with pytest.raises(InputError, match="has changed"):
        reopen_data(METHOD, DataRef(**sweep.plan.data))


@pytest.mark.parametrize("pattern", ["train2014/*3.jpg", "coco_synthetic/Tp_3_*"])
def test_truncated_image_is_reported_before_sweep_starts(tmp_path, pattern):
    root = write_lists(tmp_path / "data")
    path = min(root.glob(pattern))
    path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(InputError, match=rf"line [78]: .*{path.name} is damaged"):
        build_plan("tamper", data={"root": root})


def test_splices_have_correct_boxes_and_sources_and_classes_share_encoding(tmp_path):
    source_images = coco.read_source_images(write_coco(tmp_path / "coco"))
    splits = splicing.split_source_images(source_images)
    assert [len(split) for split in splits.values()] == [14, 3, 3]
    assert len({source_image.digest for split in splits.values() for source_image in split}) == 20
    red_by_digest = {source_image.digest: source_image.read().getpixel((0, 0))[0] for source_image in splits["train"]}
    splicer = splicing.Splicer(splits["train"], "train", SamplesOptions(blur_chance=0, margin=0, patches=0))
    quantization_tables = [set(), set()]
    for index in range(200):
        sample, content, _ = splicer.synthesize_sample(index)
        image = Image.open(io.BytesIO(content))
        pixels = np.asarray(image).astype(int)
        is_spliced = index % 2 == 0
        quantization_tables[is_spliced].add(str(image.quantization))
        assert sample.classes.count(TAMPERED) == is_spliced
        assert len(set(sample.sources)) == 1 + is_spliced
        # Green pixels belong to objects, and an unoccluded object fills its box with its source image's red value.
        left, top, right, bottom = np.round(np.array(sample.boxes[0]) * (image.size * 2)).astype(int)
        box_pixels = pixels[top:bottom, left:right]
        assert (box_pixels[..., 1] > 127).mean() > 0.85
        assert abs(np.median(box_pixels[..., 0]) - red_by_digest[sample.sources[-1]]) < 6
        assert is_spliced or abs((pixels[..., 1] > 127).sum() - box_pixels[..., 1].size) < 10
    assert quantization_tables[0] == quantization_tables[1]
    assert len(quantization_tables[0]) == 11


def test_box_is_mask_bounds_plus_margin_and_patches_are_training_only(tmp_path):
    splits = splicing.split_source_images(coco.read_source_images(write_coco(tmp_path / "coco")))
    options = SamplesOptions(margin=40)
    for split_name, categories in (("train", {"hot dog", ""}), ("validation", {"hot dog"})):
        outputs = [
            splicing.Splicer(splits[split_name], split_name, options).synthesize_sample(index)
            for index in range(0, 40, 2)
        ]
        assert {sample.category for sample, _, _ in outputs} == categories
        assert {source for sample, _, _ in outputs for source in sample.sources} <= {
            source_image.digest for source_image in splits[split_name]
        }
        for sample, _, content in outputs:
            mask = Image.open(io.BytesIO(content))
            expected = (np.array(mask.getbbox()) + np.array([-6, -6, 6, 6])) / (mask.size * 2)
            assert sample.boxes[0] == pytest.approx(expected.clip(0, 1))


def test_image_with_two_names_is_counted_once(tmp_path):
    root = write_coco(tmp_path / "coco")
    original_data = open_data(None, root)
    shutil.copytree(root / "train2017", root / "val2014")
    shutil.copy(root / "annotations/instances_train2017.json", root / "annotations/instances_val2014.json")
    assert open_data(None, tmp_path) == original_data


@pytest.mark.parametrize(
    ("corrupt_content", "message"),
    [
        (
            lambda content: content["images"][2].update(file_name="missing.png"),
            r"images\[2\]: there is no image missing",
        ),
        (lambda content: content["images"][2].update(width=192), r"images\[2\]: .*is 96 x 64, not 192 x 64"),
        (lambda content: content["annotations"][3].update(image_id=99), r"annotations\[3\]: no image"),
        (lambda content: content["annotations"][3].update(segmentation=[["x"]]), r"annotations\[3\]\.segmentation"),
        (lambda content: content["annotations"][2]["segmentation"].update(counts=[5]), "size of its image"),
        (lambda content: [annotation.pop("segmentation") for annotation in content["annotations"]], "0 masks"),
        (lambda content: content.pop("images"), "images: Field required"),
    ],
)
def test_invalid_coco_file_error_names_its_location(tmp_path, corrupt_content, message):
    path = write_coco(tmp_path / "coco") / "annotations" / "instances_train2017.json"
    content = json.loads(path.read_text())
    corrupt_content(content)
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        open_data(None, tmp_path / "coco")
