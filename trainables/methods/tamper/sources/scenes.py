"""Generated images of shapes for the demo. Each has its own lighting, blur and noise, which a splice violates."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from .coco import SourceImage, create_instance

VERSION = "shapes-1"
_SCENE_COUNT = 200
_WIDTH = 128
_HEIGHT = 96
_VERTEX_COUNTS = {"triangle": 3, "square": 4, "disc": 24}


def generate_scenes() -> list[SourceImage]:
    """Return the scenes, which are the same on every call."""
    return [_generate_scene(scene_index) for scene_index in range(_SCENE_COUNT)]


def _generate_scene(scene_index: int) -> SourceImage:
    rng = np.random.RandomState(scene_index)  # NumPy guarantees that the legacy stream is stable.
    light_color = rng.uniform(0.3, 1, 3)
    background = (light_color * rng.uniform(60, 130, (3, 4, 1))).astype(np.uint8)
    image = Image.fromarray(background).resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC)
    instances = []
    for half_index in rng.permutation(2)[: rng.randint(1, 3)]:
        shape_name = list(_VERTEX_COUNTS)[rng.randint(len(_VERTEX_COUNTS))]
        angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, _VERTEX_COUNTS[shape_name], endpoint=False)
        center = rng.uniform((22 + 64 * half_index, 28), (42 + 64 * half_index, 68))
        polygon = (center + rng.uniform(18, 28) * np.stack([np.cos(angles), np.sin(angles)], 1)).ravel().tolist()
        ImageDraw.Draw(image).polygon(polygon, tuple((light_color * rng.uniform(170, 255)).astype(int).tolist()))
        instances.append(create_instance(shape_name, [polygon], _WIDTH, _HEIGHT))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(1, 2))))
    noisy_image = Image.fromarray(
        (pixels + rng.normal(0, rng.uniform(1, 8), pixels.shape)).clip(0, 255).astype(np.uint8)
    )
    return SourceImage(f"scene-{scene_index}", noisy_image.copy, instances)
