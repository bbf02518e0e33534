"""An image grid with one column per target: the input, the output and their amplified difference."""

import torch
from PIL import Image

from sweepyard.trainables.data.image_grid import draw_image_grid
from sweepyard.trainables.training.modules import to_uint8_images

from .distortion import compute_psnr
from .evaluation import GeneratorAttack
from .networks.classifiers import ClassifierEnsemble

_DIFFERENCE_GAIN = 8
_TILE_SIZE = 192
_MAX_TARGET_COUNT = 12


@torch.no_grad()
def draw_target_grid(attack: GeneratorAttack, judge: ClassifierEnsemble, data_note: str) -> Image.Image:
    """Draw the grid. A target's input is the first validation image of the next class, so none is cherry-picked."""
    crops = attack.crops
    models = crops.models
    rows = crops.get_rows("adversary", "validation")
    columns = []
    for target in range(min(len(models), _MAX_TARGET_COUNT)):
        source = (target + 1) % len(models)
        row = rows[crops.labels[rows] == source][:1]
        original = crops.load_images(row)
        outputs = attack.generate_outputs(original, crops.labels[row])
        output = next(images for label, _, images in outputs if label == target)
        prediction = judge.models[int(judge(output)[0].argmax())]
        psnr = float(compute_psnr(output, original))
        tiles = {
            f"input: {models[source]}": original,
            f"target: {models[target]}\njudged: {prediction}": output,
            f"difference x {_DIFFERENCE_GAIN}; {psnr:.1f} dB": 128 + _DIFFERENCE_GAIN * (output - original),
        }
        columns.append([(caption, _crop_center(tile)) for caption, tile in tiles.items()])
    title = f"Validation photos ({data_note})" if data_note else "Validation photos"
    return draw_image_grid(list(zip(*columns, strict=True)), _TILE_SIZE, title)


def _crop_center(image: torch.Tensor) -> Image.Image:
    start = max(image.shape[-1] - _TILE_SIZE, 0) // 2
    center = image[..., start : start + _TILE_SIZE, start : start + _TILE_SIZE]
    return Image.fromarray(to_uint8_images(center)[0].cpu().numpy())
