"""Formats, transparency and pixel ranges. PNG and TIFF inputs come from encoders other than Pillow's."""

import io
import logging
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import EpsImagePlugin, Image

from sweepyard.spaces import InputError
from sweepyard.trainables.data.image_formats import SUFFIXES, UNSUPPORTED_SUFFIXES
from sweepyard.trainables.data.image_index import index_images
from sweepyard.trainables.data.image_io import RELEASE_0_2_SUFFIXES, decode_rgb, inspect_image, list_image_files
from sweepyard.trainables.data.image_listing import list_images
from sweepyard.trainables.data.reader_versions import CURRENT_READER, RELEASE_0_2_READER
from sweepyard.trainables.inference import apply_export

ROWS, COLUMNS = np.mgrid[:32, :48]
GRADIENT = np.dstack([ROWS * 8, COLUMNS * 5, 255 - ROWS * 4]).astype(np.uint8)
IS_FOREGROUND = (ROWS > 10) & (ROWS < 20)
RAMP = np.linspace(0, 1, 32 * 48).reshape(32, 48)
SEEDS = st.integers(0, 2**32 - 1)


@pytest.fixture
def caplog(caplog, monkeypatch):
    """Capture directly, since the CLI turns off propagation for the rest of the process."""
    monkeypatch.setattr(logging.getLogger("sweepyard"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("sweepyard"), "propagate", False)
    return caplog


def encode_with_pillow(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def encode_heic(image, **options):
    file = io.BytesIO()
    pillow_heif.from_pillow(image).save(file, quality=-1, chroma=444, **options)
    return file.getvalue()


def encode_png(samples, transparent_color=None):
    def encode_chunk(chunk_type, payload):
        return struct.pack(">I", len(payload)) + chunk_type + payload + zlib.crc32(chunk_type + payload).to_bytes(4)

    height, width, channel_count = np.atleast_3d(samples).shape
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[channel_count]
    chunks = [encode_chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, 8 * samples.itemsize, color_type))]
    if transparent_color is not None:
        chunks.append(encode_chunk(b"tRNS", np.array(transparent_color, ">u2").tobytes()))
    rows = b"".join(b"\0" + row.astype(samples.dtype.newbyteorder(">")).tobytes() for row in samples)
    chunks += [encode_chunk(b"IDAT", zlib.compress(rows)), encode_chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def encode_tiff(samples, **options):
    file = io.BytesIO()
    photometric = "minisblack" if samples.ndim == 2 else "rgb"
    tifffile.imwrite(file, samples, **{"photometric": photometric} | options)
    return file.getvalue()


def encode_netpbm(samples, max_value):
    magic = "P5" if samples.ndim == 2 else "P6"
    return f"{magic} {samples.shape[1]} {samples.shape[0]} {max_value}\n".encode() + samples.astype(">u2").tobytes()


def encode_packed_12_bit_tiff(samples):
    bits = np.unpackbits(samples.astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:]
    payload = np.packbits(bits).tobytes()
    height, width = samples.shape
    tags = {256: width, 257: height, 258: 12, 262: 1, 273: 8, 278: height, 279: len(payload)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(payload)) + payload + struct.pack("<H", len(tags)) + entries + bytes(4)


def scale_ramp(white, dtype=np.uint16, channel_count=1):
    samples = RAMP * white if np.dtype(dtype).kind == "f" else (RAMP * white).round()
    return np.dstack([samples.astype(dtype)] * channel_count).squeeze()


def decode_pixels(content):
    return np.asarray(decode_rgb(content, "input")).astype(int)


def widen_to_16_bits(samples):
    return samples.astype(np.uint16) * 257


def premultiply_alpha(samples):
    white = np.iinfo(samples.dtype).max
    return np.dstack([(samples[..., :3] * (samples[..., 3:] / white)).round(), samples[..., 3]]).astype(samples.dtype)


@pytest.mark.parametrize(
    "suffix",
    [".HEIC", ".avif", ".jfif", ".jp2", ".mpo", ".apng", ".pnm", ".tga", ".qoi", ".pcx", ".rgb", ".dds"],
)
def test_formats_are_listed_and_decoded(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    if suffix == ".HEIC":
        path.write_bytes(encode_heic(Image.fromarray(GRADIENT)))
    else:
        Image.fromarray(GRADIENT).save(path, quality=100)
    assert list_image_files(tmp_path) == [path]
    assert inspect_image(path).size == (48, 32)
    assert np.abs(decode_pixels(path.read_bytes()) - GRADIENT).mean() < 3


@pytest.mark.parametrize("major_brand", [b"heic", b"mif1"])
def test_heic_is_indexed_as_training_data(tmp_path, major_brand):
    content = encode_heic(Image.fromarray(GRADIENT))
    (tmp_path / "a.heic").write_bytes(content[:8] + major_brand + content[12:])
    (indexed,) = index_images([tmp_path / "a.heic"], CURRENT_READER, "")
    assert np.abs(np.asarray(indexed.read(), int) - GRADIENT).mean() < 3


def test_ambiguous_range_is_refused_in_training_data_except_for_a_stored_sweep(tmp_path):
    path = tmp_path / "a.tif"
    path.write_bytes(encode_tiff(scale_ramp(4095)))
    assert index_images([path], RELEASE_0_2_READER, "")[0].size == (48, 32)
    with pytest.raises(InputError, match="ambiguous pixel range"):
        index_images([path], CURRENT_READER, "")


def test_every_suffix_of_pillow_is_classified():
    assert set(Image.registered_extensions()) <= {*SUFFIXES, *UNSUPPORTED_SUFFIXES}


@pytest.mark.parametrize("file_format", ["HEIC", "AVIF", "16-bit PNG"])
def test_orientation_is_applied_once_and_camera_is_read(tmp_path, file_format):
    exif = Image.Exif()
    exif.update({274: 6, 272: "Phone 15"})
    image = Image.fromarray(GRADIENT)
    if file_format == "HEIC":
        content = encode_heic(image, exif=exif.tobytes())
    elif file_format == "AVIF":
        content = encode_with_pillow(image, "AVIF", exif=exif, quality=100)
    else:
        content = encode_with_pillow(Image.fromarray(widen_to_16_bits(GRADIENT[..., 0])), "PNG", exif=exif)
    (tmp_path / "image").write_bytes(content)
    image_file = inspect_image(tmp_path / "image")
    assert image_file.size == (32, 48)
    assert image_file.camera == "Phone 15"
    assert np.abs(decode_pixels(content)[..., 0] - np.rot90(GRADIENT[..., 0], -1)).mean() < 3


@pytest.mark.parametrize("file_format", ["HEIC", "AVIF", "QOI", "JPEG2000", "TGA"])
def test_error_names_truncated_file(tmp_path, file_format):
    image = Image.fromarray(GRADIENT)
    content = encode_heic(image) if file_format == "HEIC" else encode_with_pillow(image, file_format)
    (tmp_path / "truncated").write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(InputError, match=r"truncated is .*damaged"):
        inspect_image(tmp_path / "truncated")


def test_postscript_is_refused_without_running_ghostscript(monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_, **__: pytest.fail("Ghostscript was started"))
    with pytest.raises(InputError, match=r"a\.jpg is in the unsupported format EPS"):
        decode_rgb(encode_with_pillow(Image.fromarray(GRADIENT), "EPS"), "a.jpg")


def test_only_heic_needs_pillow_heif(tmp_path):
    Image.fromarray(GRADIENT).save("a.avif")
    code = (
        "import sys, pathlib; sys.modules['pillow_heif'] = None\n"
        "from sweepyard.trainables.data.image_io import inspect_image\n"
        "print(inspect_image(pathlib.Path('a.avif')).read().size)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(48, 32)\n"


def test_skipped_files_are_counted_by_reason(tmp_path):
    names = ["a.jpg", "b.HEIC", "c.eps", "d.pdf", "e.NEF", "notes.txt", "._a.jpg", "cloud.pcd", "run.fit", ".git/f.png"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    assert list_images(tmp_path).describe_skipped() == (
        f"Found 2 images in {tmp_path}; skipped 7 files: 1 hidden ('._a.jpg'), "
        "1 in a camera raw format, which must be converted first ('e.NEF'), "
        "2 in an unsupported format ('c.eps', 'd.pdf'), 2 not in an image format ('cloud.pcd', 'run.fit'), "
        "1 without an image suffix ('notes.txt'); skipped 1 directory: 1 hidden, system or temporary ('.git')."
    )
    assert list_image_files(tmp_path, RELEASE_0_2_SUFFIXES) == [tmp_path / "a.jpg"]


def test_skipped_training_files_are_logged_once_and_not_by_workers(tmp_path, monkeypatch, caplog):
    (tmp_path / "a.pdf").touch()
    with monkeypatch.context() as worker:
        worker.setenv("RAY_RAYLET_PID", "1")
        list_image_files(tmp_path)
    assert caplog.messages == []
    list_image_files(tmp_path)
    list_image_files(tmp_path)
    assert len(caplog.messages) == 1
    assert "skipped 1 file" in caplog.text


ALPHA_ENCODERS = {
    "png": encode_png,
    "png-16": lambda rgba: encode_png(widen_to_16_bits(rgba)),
    "png-gray": lambda rgba: encode_png(rgba[..., 2:]),
    "png-gray-16": lambda rgba: encode_png(widen_to_16_bits(rgba[..., 2:])),
    "tiff": lambda rgba: encode_tiff(rgba, extrasamples=["unassalpha"]),
    "tiff-16": lambda rgba: encode_tiff(widen_to_16_bits(rgba), extrasamples=["unassalpha"]),
    "tiff-premultiplied": lambda rgba: encode_tiff(premultiply_alpha(rgba), extrasamples=["assocalpha"]),
    "tiff-premultiplied-16": lambda rgba: encode_tiff(
        premultiply_alpha(widen_to_16_bits(rgba)), extrasamples=["assocalpha"]
    ),
    "webp": lambda rgba: encode_with_pillow(Image.fromarray(rgba), "WEBP", lossless=True, exact=True),
    "palette": lambda rgba: encode_with_pillow(Image.fromarray(rgba).quantize(), "PNG"),
    "gif": lambda rgba: encode_with_pillow(Image.fromarray(rgba), "GIF"),
    "heic": lambda rgba: encode_heic(Image.fromarray(rgba)),
}


@pytest.mark.parametrize("encoder", ALPHA_ENCODERS)
@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (20, 255), (255, 0)])
def test_foreground_contrasts_with_composited_background(encoder, foreground, background):
    rgba = np.dstack([np.full((32, 48, 3), foreground), 255 * IS_FOREGROUND]).astype(np.uint8)
    pixels = decode_pixels(ALPHA_ENCODERS[encoder](rgba))
    assert np.abs(pixels - np.where(IS_FOREGROUND, foreground, background)[..., None]).max() <= 1


def test_black_and_white_foreground_gets_gray_background():
    gray_and_alpha = np.array([[[0, 255], [255, 255], [7, 0]]], np.uint8)
    assert decode_pixels(encode_png(gray_and_alpha))[0, :, 0].tolist() == [0, 255, 128]


@pytest.mark.parametrize("encoder", ["png", "png-16", "tiff", "tiff-16", "tiff-premultiplied", "webp"])
@given(seed=SEEDS)
def test_compositing_equals_over_operator_and_ignores_transparent_pixels(encoder, seed):
    rgba = np.random.default_rng(seed).integers(256, size=(6, 8, 4), dtype=np.uint8)
    rgba[:2, :, 3] = 0
    pixels = decode_pixels(ALPHA_ENCODERS[encoder](rgba))
    opacity = rgba[..., 3:] / 255
    assert np.abs(pixels - (opacity * rgba[..., :3] + (1 - opacity) * pixels[0, 0, 0])).max() <= 2
    rgba[:2, :, :3] ^= 255
    assert np.array_equal(decode_pixels(ALPHA_ENCODERS[encoder](rgba)), pixels)


@pytest.mark.parametrize(("dtype", "key"), [(np.uint8, 3), (np.uint16, 770)])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_only_the_exact_transparent_color_is_replaced(dtype, key, channel_count):
    samples = np.dstack([np.array([[key, key + 1, np.iinfo(dtype).max // 2]], dtype)] * channel_count)
    pixels = decode_pixels(encode_png(samples, [key] * channel_count))
    assert pixels[0, :, 0].tolist() == [255, 4 if dtype is np.uint8 else 3, 127]


def declare_maximum(value):
    return {"extratags": [(281, "H", 1, value)]}


UNAMBIGUOUS_FILES = {
    "png-16": encode_png(scale_ramp(65535)),
    "png-48": encode_png(scale_ramp(65535, channel_count=3)),
    "tiff-16-big-endian": encode_tiff(scale_ramp(65535), byteorder=">"),
    "tiff-16-white-is-zero": encode_tiff(65535 - scale_ramp(65535), photometric="miniswhite"),
    "tiff-12-packed": encode_packed_12_bit_tiff(scale_ramp(4095)),
    "tiff-12-declared": encode_tiff(scale_ramp(4095), **declare_maximum(4095)),
    "tiff-36-declared": encode_tiff(scale_ramp(4095, channel_count=3), compression="zlib", **declare_maximum(4095)),
    "tiff-int16": encode_tiff(scale_ramp(32767, np.int16)),
    "tiff-uint32": encode_tiff(scale_ramp(2**32 - 1, np.uint32)),
    "tiff-int32": encode_tiff(scale_ramp(2**31 - 1, np.int32)),
    "tiff-float": encode_tiff(scale_ramp(1, np.float32)),
    "tiff-float-declared": encode_tiff(scale_ramp(255, np.float32), extratags=[(341, "f", 1, 255)]),
    "pgm-10": encode_netpbm(scale_ramp(1023), 1023),
    "pgm-16": encode_netpbm(scale_ramp(65535), 65535),
    "ppm-36": encode_netpbm(scale_ramp(4095, channel_count=3), 4095),
    "ppm-48": encode_netpbm(scale_ramp(65535, channel_count=3), 65535),
    "jpeg2000-16": encode_with_pillow(Image.fromarray(scale_ramp(65535)), "JPEG2000"),
}
AMBIGUOUS_FILES = {
    "float-255": (encode_tiff(scale_ramp(255, np.float32)), "0 to 255"),
    "float-signed": (encode_tiff(scale_ramp(2, np.float32) - 1), "-1 to 1"),
    "float-nan": (encode_tiff(np.array([[0, np.nan]], np.float32)), "nan to nan"),
    "int32-255": (encode_tiff(scale_ramp(255, np.int32)), "0 to 255"),
    "uint32-65535": (encode_tiff(scale_ramp(65535, np.uint32)), "0 to 65535"),
    "int16-negative": (encode_tiff(scale_ramp(31000, np.int16) - 1000), "-1000 to 30000"),
    "tiff-12-in-16": (encode_tiff(scale_ramp(4095)), "0 to 4095"),
    "tiff-statistic": (encode_tiff(scale_ramp(3000), **declare_maximum(3000)), "0 to 3000"),
    "tiff-color-14-in-16": (encode_tiff(scale_ramp(16383, channel_count=3)), "0 to 16383"),
    "tiff-planar": (encode_tiff(np.stack([scale_ramp(4000)] * 3), planarconfig="separate"), "0 to 4000"),
    "png-8-in-16": (encode_png(scale_ramp(255)), "0 to 255"),
    "png-color-8-in-16": (encode_png(scale_ramp(255, channel_count=3)), "0 to 255"),
    "png-opaque-12-in-16": (encode_png(np.dstack([scale_ramp(4000), 0 * scale_ramp(1) + 65535])), "0 to 4000"),
    "pgm-12-in-16": (encode_netpbm(scale_ramp(4095), 65535), "0 to 4095"),
}


@pytest.mark.parametrize("case", UNAMBIGUOUS_FILES)
def test_unambiguous_range_is_scaled_to_8_bits(case):
    assert np.abs(decode_pixels(UNAMBIGUOUS_FILES[case]) - 255 * RAMP[..., None]).max() <= 1


@pytest.mark.parametrize("case", AMBIGUOUS_FILES)
def test_ambiguous_range_is_refused_with_file_range_and_fix(tmp_path, case):
    content, expected_range = AMBIGUOUS_FILES[case]
    expected_message = rf"scan has an ambiguous pixel range: .* are {expected_range},.*convert the image to 8 bits"
    (tmp_path / "scan").write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        decode_rgb(content, "scan")
    with pytest.raises(InputError, match=expected_message):
        inspect_image(tmp_path / "scan", check_range=True)


@given(
    seed=SEEDS,
    maximum=st.integers(0, 255),
    shape=st.sampled_from([(5, 7), (5, 7, 3)]),
    encode=st.sampled_from([encode_png, encode_tiff]),
)
def test_8_bit_image_widened_to_16_bits_is_restored_at_any_brightness(seed, maximum, shape, encode):
    pixels = np.random.default_rng(seed).integers(maximum + 1, size=shape, dtype=np.uint8)
    assert (decode_pixels(encode(widen_to_16_bits(pixels))) == np.atleast_3d(pixels)).all()


def test_apply_logs_skipped_files_on_every_call(tmp_path, caplog):
    (tmp_path / "a.pdf").touch()
    for _ in range(2):
        with pytest.raises(InputError, match="there is no image"):
            apply_export.apply_export(tmp_path / "model", [tmp_path], tmp_path / "out", {})
    assert caplog.text.count("skipped 1 file: 1 in an unsupported format ('a.pdf')") == 2
