"""The detector, against pycocotools, torchvision, scikit-learn and the published definitions."""

import math

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score
from support import SweepHarness, build_plan, create_sweep, run_sweep, snapshot_trials
from torch.nn import functional as F
from torchvision.ops import box_iou

from sweepyard import search
from sweepyard.search.searchers.grid import list_grid_params
from sweepyard.search.state.status import Status
from sweepyard.spaces import InputError
from sweepyard.trainables.methods.tamper import anchors
from sweepyard.trainables.methods.tamper.detections import Detections, decode_detections
from sweepyard.trainables.methods.tamper.evaluation import compute_ap_metrics, compute_image_auc
from sweepyard.trainables.methods.tamper.inputs import compute_mask_targets
from sweepyard.trainables.methods.tamper.labels import AUTHENTIC, TAMPERED, Sample
from sweepyard.trainables.methods.tamper.losses import PublishedLosses, compute_training_loss
from sweepyard.trainables.methods.tamper.networks import Detector, DetectorOutputs
from sweepyard.trainables.methods.tamper.options import DetectorOptions
from sweepyard.trainables.methods.tamper.residuals import compute_noise_map, compute_residuals
from sweepyard.trainables.storage.stage_cache import CacheEntry
from sweepyard.trainables.training.pretrained import locate_weights

ANCHORS = anchors.create_anchors(128)
SEEDS = st.integers(0, 10**6)
TINY = {"config.samples.train": 16, "config.samples.validation": 6, "config.images.size": 32, "trials": 1, "epochs": 1}


def draw_random_boxes(rng, count):
    corner = rng.uniform(0, 0.7, (count, 2))
    return torch.tensor(np.hstack([corner, corner + rng.uniform(0.01, 0.3, (count, 2))])).float()


def create_targets(boxes, classes):
    iou_percent, box_indices = anchors.match_anchors(ANCHORS, boxes)
    offsets = anchors.encode_offsets(ANCHORS, boxes[box_indices.long()])
    return anchors.AnchorTargets(iou_percent[None], torch.tensor(classes)[box_indices.long()][None], offsets[None])


def test_anchors_and_offsets_match_published_definition():
    row = 2
    column = 5
    scale = 3
    shape = 1
    assert len(ANCHORS) == 4480
    anchor = ANCHORS[70 * (8 * row + column) + 7 * scale + shape]
    assert (anchor * 128).tolist() == pytest.approx([88 - 14, 40 - 28, 88 + 14, 40 + 28])
    box = torch.tensor([60.0, 20, 100, 40]) / 128
    offsets = anchors.encode_offsets(anchor, box)
    assert offsets.tolist() == pytest.approx([8 / 40, 10 / 20, math.log(28 / 40), math.log(56 / 20)], abs=1e-5)
    assert torch.allclose(anchors.decode_offsets(anchor, offsets), box)


@given(SEEDS, st.integers(1, 6))
def test_labels_match_torchvision_iou_and_every_box_has_positive_anchor(seed, count):
    boxes = draw_random_boxes(np.random.default_rng(seed), count)
    boxes = torch.cat([boxes, boxes[:1]])  # A duplicate box must get its own anchor too.
    targets = create_targets(boxes, list(range(1, count + 2)))
    labels = targets.compute_labels(0.7)[0]
    best_ious, box_indices = box_iou(boxes, ANCHORS).max(0)
    expected = torch.where(best_ious > 0.7, box_indices + 1, torch.where(best_ious < 0.3, 0, anchors.IGNORE_INDEX))
    is_comparable = (targets.iou_percent[0] < 128) & ((best_ious - 0.7).abs() > 1e-5) & ((best_ious - 0.3).abs() > 1e-5)
    assert torch.equal(labels[is_comparable], expected[is_comparable])
    assert (targets.iou_percent >= 128).sum() == len(boxes)
    assert set(labels[labels > 0].tolist()) == set(range(1, count + 2))


@pytest.mark.parametrize("seed", range(6))
def test_average_precision_matches_pycocotools(seed):
    rng = np.random.default_rng(seed)
    samples = []
    detections = []
    coco_dataset = {"images": [], "annotations": [], "categories": [{"id": 1}, {"id": 2}]}
    coco_results = []

    def create_coco_entry(image, box, class_id):
        return {"image_id": image, "category_id": class_id, "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]]}

    for image in range(25):
        boxes = draw_random_boxes(rng, rng.integers(4))
        boxes = torch.cat([boxes, boxes[:1] + 0.01])
        class_ids = rng.integers(1, 3, len(boxes)).tolist()
        predicted_boxes = torch.cat([boxes, boxes, draw_random_boxes(rng, 3)])
        predicted_boxes += torch.tensor(rng.normal(0, 0.015, (len(predicted_boxes), 2))).float().repeat(1, 2)
        scores = torch.tensor(np.sort(rng.integers(20, size=len(predicted_boxes)))[::-1] / 20)  # With ties.
        predicted_boxes = predicted_boxes[rng.permutation(len(predicted_boxes))]
        predicted_classes = torch.tensor(rng.integers(1, 3, len(predicted_boxes)))
        samples.append(Sample("", "", boxes.tolist(), class_ids, []))
        detections.append(Detections(predicted_boxes, scores, predicted_classes))
        coco_dataset["images"].append({"id": image})
        for box, class_id in zip(boxes.tolist(), class_ids, strict=True):
            coco_fields = {"id": len(coco_dataset["annotations"]) + 1, "iscrowd": 0, "area": 1}
            coco_dataset["annotations"].append(create_coco_entry(image, box, class_id) | coco_fields)
        for box, score, class_id in zip(
            predicted_boxes.tolist(), scores.tolist(), predicted_classes.tolist(), strict=True
        ):
            coco_results.append(create_coco_entry(image, box, class_id) | {"score": score})

    dataset = COCO()
    dataset.dataset = coco_dataset | {"info": {}}
    dataset.createIndex()
    for class_id, name in ((TAMPERED, "tampered_ap"), (AUTHENTIC, "authentic_ap")):
        evaluator = COCOeval(dataset, dataset.loadRes(coco_results), "bbox")
        count = sum(sample.classes.count(class_id) for sample in samples)
        # With a recall level for each true box, its sampled curve is the all-point one.
        evaluator.params.catIds = [class_id]
        evaluator.params.iouThrs = np.array([0.5])
        evaluator.params.recThrs = (np.arange(count) + 0.5) / count
        evaluator.evaluate()
        evaluator.accumulate()
        expected = evaluator.eval["precision"][0, :, 0, 0, -1].mean()
        assert expected > 0
        assert compute_ap_metrics(detections, samples)[name] == pytest.approx(expected)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=30))
def test_image_auc_matches_scikit_learn(pairs):
    spliced, scores = zip((True, 3), (False, 3), *pairs, strict=True)
    samples = [Sample("", "", [], [AUTHENTIC, TAMPERED] if flag else [AUTHENTIC], []) for flag in spliced]
    assert compute_image_auc(scores, samples)["image_auc"] == pytest.approx(roc_auc_score(spliced, scores))


def test_decoding_modes_suppress_expected_boxes():
    boxes = torch.tensor([[0, 0, 0.4, 0.4], [0, 0, 0.4, 0.45], [0.5, 0.5, 0.9, 0.9]])
    probabilities = torch.tensor([[0.0, 0.9, 0.1], [0.0, 0.2, 0.8], [0.25, 0.7, 0.05]])

    def decode_scores_and_classes(decoding, nms_iou=0.3):
        detections = decode_detections(probabilities, torch.zeros(3, 4), boxes, decoding, nms_iou)
        return [round(score, 2) for score in detections.scores.tolist()], detections.classes.tolist()

    assert decode_scores_and_classes("nms") == ([0.9, 0.7], [1, 1])
    assert decode_scores_and_classes("class-nms") == ([0.9, 0.8, 0.7, 0.05], [1, 2, 1, 2])
    assert decode_scores_and_classes("best-box") == ([0.9, 0.8], [1, 2])
    assert len(decode_scores_and_classes("class-nms", 0.95)[0]) == 6


def test_losses_match_published_definitions():
    torch.manual_seed(0)
    box = torch.tensor([[0.2, 0.2, 0.7, 0.75]])
    targets = create_targets(box, [2])
    logits = torch.randn(1, 4480, 3)
    offsets = torch.randn(1, 4480, 4)
    losses = PublishedLosses(torch.device("cpu"))
    ious = box_iou(box, ANCHORS)[0]
    losses.add_batch(logits, offsets, targets)
    positive = ious > 0.7
    total = 0
    count = 0
    for _ in range(2000):
        drawn_indices = torch.randint(4480, (20,))
        rows = torch.cat([drawn_indices[ious[drawn_indices] < 0.3], positive.nonzero()[:, 0]])
        total += F.cross_entropy(logits[0, rows], 2 * positive[rows], reduction="sum")
        count += len(rows)
    errors = F.smooth_l1_loss(offsets[0, positive], anchors.encode_offsets(ANCHORS[positive], box), reduction="sum")
    assert losses.compute_metrics()["classification_loss"] == pytest.approx(float(total / count), rel=0.01)
    assert losses.compute_metrics()["regression_loss"] == pytest.approx(float(errors) / (4480 * 4))

    hard_negative_losses = (
        F.cross_entropy(logits[0], torch.zeros(4480).long(), reduction="none")[ious < 0.3].topk(5).values
    )
    positive_losses = F.cross_entropy(logits[0, positive], 2 * positive[positive], reduction="none")
    options = DetectorOptions(mining="hard", negatives=5, class_weight=3)
    expected = 3 * torch.cat([hard_negative_losses, positive_losses]).mean() + errors / positive.sum()
    assert float(
        compute_training_loss(DetectorOutputs(logits, offsets, None), targets, None, options)
    ) == pytest.approx(float(expected))


def test_srm_residuals_use_published_kernels_and_detect_noise_lost_by_resizing():
    impulse = np.zeros((9, 9, 3), np.uint8)
    impulse[4, 4] = (4, 3, 5)
    first, second, third = compute_residuals(Image.fromarray(impulse))
    assert first[3:5, 2:7].round().tolist() == [[2, -6, 8, -6, 2], [-2, 8, -12, 8, -2]]
    assert second[3:5, 3:6].tolist() == [[-3, 6, -3], [6, -12, 6]]
    assert third[4, 3:6].tolist() == [6, -12, 6]
    pixels = np.full((256, 256, 3), 128, np.uint8)
    pixels[:, 128:] += np.where(np.indices((256, 128)).sum(0) % 2, 4, 252).astype(np.uint8)[..., None]
    assert np.ptp(Image.fromarray(pixels).resize((32, 32), Image.Resampling.BILINEAR)) == 0
    noise = compute_noise_map(Image.fromarray(pixels), 32)
    assert noise[:, :14].max() == 0
    assert noise[:, 18:].min() > 100


@pytest.mark.parametrize(("backbone", "width"), [("resnet18", 256), ("resnet34", 256), ("resnet101", 1024)])
def test_detector_has_published_shape(backbone, width):
    with torch.device("meta"):
        model = Detector(DetectorOptions(backbone=backbone))
        resnet = torchvision.models.get_model(backbone)
        logits, offsets, _ = model(torch.empty(2, 3, 128, 128))
    trunk = sum(
        parameter.numel() for name, parameter in resnet.named_parameters() if not name.startswith(("layer4", "fc"))
    )
    assert (
        sum(parameter.numel() for parameter in model.parameters())
        == trunk + (9 * width + 1) * width + (width + 1) * 490
    )
    assert (logits.shape, offsets.shape) == ((2, 4480, 3), (2, 4480, 4))


@pytest.mark.slow
def test_weights_file_is_loaded_frozen_and_not_required_for_restore(tmp_path):
    weights = torchvision.models.resnet18().state_dict()
    (tmp_path / "files").mkdir()
    save_file(weights, tmp_path / "files" / "w.safetensors")
    sweep_file = tmp_path / "files" / "s.yaml"
    sweep_file.write_text("method: tamper\nconfig: {freeze: true, weights: w.safetensors}")
    run_sweep(sweep_file, TINY)
    (tmp_path / "files" / "w.safetensors").unlink()
    trunk = search.restore("s").model.trunk.state_dict()
    assert len(trunk) == 90
    assert all(torch.equal(value, weights[name]) for name, value in trunk.items())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["config.weights=missing.pth"], "there is no weights file"),
        (["config.weights=w.pth", "config.backbone=resnet34"], "does not hold the weights of resnet34"),
        ([], "cannot get the pretrained weights timm/resnet18.tv_in1k"),
    ],
)
def test_unavailable_weights_are_rejected_before_sweep_starts(cli, home, monkeypatch, settings, message):
    def raise_network_error(*_):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_network_error)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    if "config.weights=w.pth" in settings:
        torch.save(torchvision.models.resnet18().state_dict(), "w.pth")
    status, _, error_text = cli("run", "tamper", "space.pretrained={choice: [false, true]}", *settings)
    assert status == 2
    assert message in error_text
    assert not home.exists()


@pytest.mark.slow
def test_hub_weights_reproduce_torchvision_features():
    options = DetectorOptions(pretrained=True)
    try:
        path = locate_weights(options.get_weights_source())
    except InputError as error:
        pytest.skip(str(error))
    resnet = torchvision.models.resnet18().eval()
    model = Detector(options).eval()
    images = torch.randn(1, 3, 64, 64)
    resnet.load_state_dict(load_file(path), strict=False)
    model.load_pretrained_backbones()
    assert torch.equal(model.trunk(images), torch.nn.Sequential(*list(resnet.children())[:7])(images))


@pytest.mark.slow
def test_mirrored_batches_have_the_targets_of_mirrored_boxes():
    run_sweep("tamper", TINY | {"config.images.size": 64, "config.noise": "stem"})
    inputs = search.restore("s").inputs
    rows = torch.arange(16)
    unmirrored = inputs.load_batch(rows)
    mirrored = inputs.load_batch(rows, mirrored=True)
    assert torch.equal(mirrored.pixels, unmirrored.pixels.flip(3))
    assert torch.equal(mirrored.noise, unmirrored.noise.flip(3))
    assert torch.equal(mirrored.masks, unmirrored.masks.flip(3))
    for row, sample in enumerate(inputs.samples.entries[:16]):
        true_boxes = torch.tensor([(1 - right, top, 1 - left, bottom) for left, top, right, bottom in sample.boxes])
        positive = mirrored.targets.compute_labels(0.5)[row] > 0
        decoded = anchors.decode_offsets(inputs.anchors[positive], mirrored.targets.offsets[row, positive])
        ious, box_indices = box_iou(decoded, true_boxes).max(1)
        assert ious.min() > 0.999
        assert set(box_indices.tolist()) == set(range(len(true_boxes)))
        assert mirrored.targets.classes[row, positive].tolist() == [sample.classes[index] for index in box_indices]
        iou_percent = (100 * box_iou(inputs.anchors[positive], decoded).diagonal()).ceil()
        assert (iou_percent - mirrored.targets.iou_percent[row, positive] % 128).abs().max() <= 1


def test_mask_targets_contain_area_and_outline():
    mask = Image.new("L", (16, 16))
    mask.paste(255, (2, 0, 16, 16))
    area, outline = compute_mask_targets(mask)
    assert area.tolist() == [[128, 255, 255, 255]] * 4
    assert outline.tolist() == [[255, 0, 0, 0]] * 4


@pytest.mark.parametrize("noise", ["none", "stem", "stream"])
def test_both_ways_prediction_is_equivariant_to_mirroring(noise):
    torch.manual_seed(0)
    model = Detector(DetectorOptions(both_ways=True, mask_weight=1, noise=noise), 48).eval()
    inputs = torch.randn(2, 1, 3, 48, 48)
    anchor_boxes = anchors.create_anchors(48)
    logits, offsets = model.predict(*inputs)
    mirrored_logits, mirrored_offsets = model.predict(*inputs.flip(4))
    best_index = logits[0, :, 1].argmax()
    mirrored_index = mirrored_logits[0, :, 1].argmax()
    left, top, right, bottom = anchors.decode_offsets(anchor_boxes[best_index], offsets[0, best_index]).tolist()
    mirrored = anchors.decode_offsets(anchor_boxes[mirrored_index], mirrored_offsets[0, mirrored_index]).tolist()
    assert mirrored == pytest.approx([1 - right, top, 1 - left, bottom], abs=1e-5)


@pytest.mark.slow
def test_sweep_interrupted_after_every_epoch_matches_uninterrupted_sweep():
    settings = TINY | {"epochs": 2, "config.noise": "stream", "config.mining": "random", "config.batch_size": 8}
    sweep_directory = create_sweep("tamper", settings, name="interrupted")
    for _ in range(4):
        harness = SweepHarness(sweep_directory)
        harness.run_epoch()
        harness.simulate_crash()
    interrupted_sweep = SweepHarness(sweep_directory).run_to_end()
    assert interrupted_sweep.trials[0].epoch == 2
    assert snapshot_trials(interrupted_sweep) == snapshot_trials(run_sweep("tamper", settings))


@pytest.mark.slow
def test_prepared_images_are_shared_across_seeds_and_rebuilt_if_corrupt(home):
    first_sweep = run_sweep("tamper", TINY)
    reseeded_sweep = run_sweep("tamper", TINY, name="t", seed=1)
    assert [stage.status for stage in reseeded_sweep.stages.values()] == [Status.CACHED] * 2
    (CacheEntry(home, first_sweep.trials[0].stages["images"]).directory / "files" / "pixels.npy").write_bytes(b"cut")
    rebuilt_sweep = run_sweep("tamper", TINY, name="u")
    assert [stage.status for stage in rebuilt_sweep.stages.values()] == [Status.CACHED, Status.FINISHED]
    assert snapshot_trials(rebuilt_sweep) == snapshot_trials(first_sweep)


def test_image_size_is_searchable_but_sample_options_are_not(cli):
    plan = build_plan("tamper", {"space.images.size": {"choice": [64, 96]}})
    assert plan.space["images.size"] == {"choice": [64, 96]}
    assert "how trials are scored" in cli("run", "tamper", "space.samples.blur={uniform: [0, 2]}", "--dry-run")[2]


def test_paper_preset_is_published_grid_under_hyperband():
    plan = build_plan("tamper", preset="paper", data="scenes")
    points = {tuple(point.values()) for point in [plan.get_reference_params(), *list_grid_params(plan)]}
    backbones = ("resnet18", "resnet34", "resnet50")
    learning_rates = (0.01, 0.1, 1.0)
    assert points == {
        (backbone, lr, pretrained) for backbone in backbones for lr in learning_rates for pretrained in (False, True)
    }
    assert (plan.trials, plan.epochs, plan.scheduler, plan.config["batch_size"]) == (18, 40, "hyperband", 256)
    assert plan.rung_epochs == [6, 18]


@given(SEEDS)
def test_pairwise_iou_equals_torchvision_iou(seed):
    boxes = draw_random_boxes(np.random.default_rng(seed), 4)
    assert torch.equal(anchors.compute_pairwise_iou(boxes, ANCHORS), box_iou(boxes, ANCHORS))
