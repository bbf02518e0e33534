import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from sweepyard.spaces import InputError
from sweepyard.trainables.data.image_io import FileFinder, decode_rgb, inspect_image, map_in_threads

RGB_PIXELS = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)
GRAY_PIXELS = RGB_PIXELS[..., 0]


def encode_image(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("image", "file_format", "expected"),
    [
        (Image.fromarray(GRAY_PIXELS), "PNG", np.dstack([GRAY_PIXELS] * 3)),
        (Image.fromarray(GRAY_PIXELS.astype(np.uint16) * 257), "PNG", np.dstack([GRAY_PIXELS] * 3)),
        (Image.fromarray((GRAY_PIXELS / 255).astype(np.float32)), "TIFF", np.dstack([GRAY_PIXELS] * 3)),
        (Image.fromarray(RGB_PIXELS).convert("RGBA"), "PNG", RGB_PIXELS),
        (
            Image.frombytes("CMYK", (10, 6), np.dstack([255 - RGB_PIXELS, 0 * GRAY_PIXELS]).tobytes()),
            "TIFF",
            RGB_PIXELS,
        ),
    ],
    ids=["gray", "16-bit", "float", "rgba", "cmyk"],
)
def test_every_mode_decodes_to_same_rgb(image, file_format, expected):
    assert np.array_equal(decode_rgb(encode_image(image, file_format), "x"), expected)


@pytest.mark.parametrize("suffix", ["png", "tiff", "jpg"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = tmp_path / f"a.{suffix}"
    save_options = {"quality": 100, "subsampling": 0} if suffix == "jpg" else {}
    tolerance = 4 if suffix == "jpg" else 0
    Image.fromarray(RGB_PIXELS).save(path, exif=exif, **save_options)
    image_file = inspect_image(path)
    assert image_file.size == (6, 10)
    assert np.abs(np.asarray(image_file.read()).astype(int) - np.rot90(RGB_PIXELS, -1)).max() <= tolerance


def test_damaged_oversized_and_changed_files_are_rejected(tmp_path):
    content = encode_image(Image.fromarray(RGB_PIXELS), "PNG")
    with pytest.raises(InputError, match=r"cut\.png is damaged"):
        decode_rgb(content[:100], "cut.png")
    with pytest.raises(InputError, match=r"text\.png is not an image"):
        decode_rgb(b"hello", "text.png")
    with pytest.raises(InputError, match="limit"):
        decode_rgb(b"P5 9000 9000 255\n", "huge.pgm")
    (tmp_path / "a.png").write_bytes(content)
    image_file = inspect_image(tmp_path / "a.png")
    Image.fromarray(GRAY_PIXELS).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="has changed"):
        image_file.read()


def test_file_lookup_is_case_insensitive_and_rejects_ambiguous_names(tmp_path):
    for name in ("a/Café 1.JPG", "a/x.png", "b/x.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    finder = FileFinder(tmp_path)
    assert finder.find_file("cafe\u0301 1.jpg") == tmp_path / "a/Café 1.JPG"
    assert finder.find_file("B\\x.png") == tmp_path / "b/x.png"
    assert finder.find_file("x.png", [tmp_path / "b"]) == tmp_path / "b/x.png"
    with pytest.raises(InputError, match="could be"):
        finder.find_file("x.png")


def test_map_in_threads_preserves_order():
    assert list(map_in_threads(str, range(2000))) == [str(number) for number in range(2000)]
