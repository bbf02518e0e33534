"""Procedural faces for the demo. Colors and proportions identify the person; attributes vary between images."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

VERSION = "portraits-1"
ATTRIBUTES = ("Male", "Wavy_Hair", "Oval_Face", "Pointy_Nose", "Bags_Under_Eyes")
_ENROLLED_PERSON_COUNT = 12
_IMAGES_PER_PERSON = 24
_UNSEEN_PERSON_COUNT = 180
_IMAGE_SIZE = 128


def generate_labels() -> tuple[list[int], np.ndarray]:
    """Return the person and the attributes of each image. Only the first attribute is constant for a person."""
    people = np.repeat(np.arange(_ENROLLED_PERSON_COUNT), _IMAGES_PER_PERSON).tolist()
    people += range(_ENROLLED_PERSON_COUNT, _ENROLLED_PERSON_COUNT + _UNSEEN_PERSON_COUNT)
    values = np.random.RandomState(0).randint(2, size=(len(people), len(ATTRIBUTES))).astype(np.int8)
    values[:, 0] = np.array(people) % 2
    return people, values


def draw_face(person: int, image_index: int, attribute_values: np.ndarray) -> Image.Image:
    """Draw a face. `person` seeds its appearance, and `image_index` its position, background, lighting and noise."""
    person_rng = np.random.RandomState([1, person])
    image_rng = np.random.RandomState([2, image_index])
    is_male, has_wavy_hair, has_oval_face, has_pointy_nose, has_eye_bags = attribute_values.tolist()
    skin_brightness = person_rng.uniform(0.5, 1)
    skin_color = tuple((skin_brightness * person_rng.uniform((230, 170, 130), (255, 220, 200))).astype(int).tolist())
    hair_color, iris_color, shirt_color = (tuple(person_rng.randint(10, high, 3).tolist()) for high in (170, 220, 250))
    shadow_color = tuple(channel * 3 // 5 for channel in skin_color)
    eye_offset = person_rng.uniform(10, 16)
    x, y = image_rng.uniform(61, 67, 2)
    face_x_radius, face_y_radius = (27, 42) if has_oval_face else (36, 35)

    image = Image.new("RGB", (_IMAGE_SIZE, _IMAGE_SIZE), tuple(image_rng.randint(150, 230, 3).tolist()))
    canvas = ImageDraw.Draw(image)

    def draw_ellipse(
        x_offset: float, y_offset: float, x_radius: float, y_radius: float, color: tuple[int, ...]
    ) -> None:
        left = x + x_offset - x_radius
        top = y + y_offset - y_radius
        canvas.ellipse((left, top, left + 2 * x_radius, top + 2 * y_radius), color)

    draw_ellipse(0, 66, 55, 32, shirt_color)
    angles = np.linspace(0, 2 * np.pi, 120)
    hair_radii = 42 + 6 * np.sin(13 * angles) if has_wavy_hair else 42.0
    hair_outline = np.stack([x + hair_radii * np.cos(angles), y - 8 + hair_radii * np.sin(angles)], 1)
    canvas.polygon(hair_outline.ravel().tolist(), hair_color)
    draw_ellipse(0, 2, face_x_radius, face_y_radius, skin_color)
    if is_male:
        draw_ellipse(0, face_y_radius - 9, 19, 11, hair_color)
    for eye_x in (-eye_offset, eye_offset):
        if has_eye_bags:
            draw_ellipse(eye_x, -1, 9, 7, shadow_color)
        draw_ellipse(eye_x, -8, 8, 5, (250, 250, 250))
        draw_ellipse(eye_x, -8, 4, 4, iris_color)
    if has_pointy_nose:
        canvas.polygon([x, y - 8, x - 4, y + 15, x + 4, y + 15], shadow_color)
    else:
        draw_ellipse(0, 10, 9, 5, shadow_color)
    draw_ellipse(0, 23, person_rng.uniform(7, 13), 3, (170, 50, 60))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.8))) * image_rng.uniform(0.85, 1.1)
    return Image.fromarray((pixels + image_rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8))
