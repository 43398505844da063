"""Every kind of file gives the picture that a viewer shows, or an invalid row."""

import io
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile
from pyspark.sql import functions as F

from sparkml_infer import InvalidRowError, OnnxTransformer
from tests.support import models
from tests.support.pictures import UNCHANGED, encoded, noise, pixels
from tests.support.tables import BINARY

pytestmark = pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")

PICTURE, GREY = noise(4, 6), noise(4, 6, 1)
ORIENTATION = 0x0112


@pytest.fixture
def seen(score_alone):
    def seen(file):
        results = score_alone(pixels(), {"x": (BINARY, [file])}, imageConfig=UNCHANGED)
        return np.array(results["y"][0])

    return seen


def as_colour(grey):
    return np.dstack([grey] * 3)


def test_files_of_any_size_nulls_and_strangers(score):
    files = [encoded(PICTURE), None, b"<html>", encoded(noise(2, 3)), b""]
    results = score(pixels(), {"x": (BINARY, files)}, imageConfig=UNCHANGED, errorCol="why")
    assert results["y"] == [PICTURE.tolist(), None, None, noise(2, 3).tolist(), None]
    assert "holds a null" in results["why"][1]
    assert "Column 'x' holds 6 bytes that are no image" in results["why"][2]


@pytest.mark.parametrize(
    ("format", "options"), [("BMP", {}), ("TIFF", {}), ("WEBP", {"lossless": True}), ("PPM", {})]
)
def test_formats(seen, format, options):
    assert np.array_equal(seen(encoded(PICTURE, format, **options)), PICTURE)


def test_heic(seen):
    heif = pytest.importorskip("pillow_heif")
    file = io.BytesIO()
    heif.from_pillow(Image.fromarray(noise(64, 64))).save(file)
    assert np.array_equal(seen(file.getvalue()), heif.open_heif(file).to_pillow())


def test_grey_and_black_and_white(seen):
    assert np.array_equal(seen(encoded(GREY)), as_colour(GREY))
    assert np.array_equal(seen(encoded(GREY > 99)), as_colour((GREY > 99) * 255))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_and_not_clipped(seen, format):
    assert np.array_equal(seen(encoded(GREY.astype(np.uint16) * 257, format)), as_colour(GREY))


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_palette_with_a_transparent_colour(seen, format):
    image = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    image.putpalette([200, 0, 0, 0, 100, 0, 0, 0, 50])
    assert seen(encoded(image, format)).tolist() == [[[200, 0, 0], [0, 100, 0], [0, 0, 50]]]
    assert seen(encoded(image, format, transparency=1))[0, 1].tolist() == [255, 255, 255]


def test_alpha_lies_on_white(seen):
    colour = np.array([[[9, 9, 9, 0], [0, 100, 255, 51], [1, 2, 3, 255]]], np.uint8)
    assert seen(encoded(colour)).tolist() == [[[255, 255, 255], [204, 224, 255], [1, 2, 3]]]
    assert seen(encoded(colour[..., [0, 3]]))[0, :, 0].tolist() == [255, 204, 1]


@pytest.mark.parametrize("options", [{}, {"icc_profile": b"damaged"}])
def test_cmyk(seen, options):
    red = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    np.testing.assert_allclose(seen(encoded(red, "JPEG", **options))[0, 0], [255, 0, 0], atol=2)


def grey_ink_profile():
    """The smallest ICC profile for inks: no ink is white, black is black, and colours are grey."""
    curve = bytes(range(256))
    matrix = struct.pack(">9i", *(np.eye(3, dtype=int) << 16).ravel())
    lightness = [255, 0] + [128, 0] * 7
    corners = b"".join(bytes([value, 128, 128]) for value in lightness)
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + matrix + curve * 4 + corners + curve * 3
    tags = struct.pack(">I4sII", 1, b"A2B0", 144, len(table))
    size = struct.pack(">I", 144 + len(table))
    header = size + bytes(4) + b"\x02\x10\0\0prtrCMYKLab " + bytes(12) + b"acsp"
    return header.ljust(128, b"\0") + tags + table


def test_cmyk_follows_its_colour_profile(seen):
    red = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    np.testing.assert_allclose(
        seen(encoded(red, "JPEG", icc_profile=grey_ink_profile())), 119, atol=2
    )


UPRIGHT = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: np.rot90,
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", UPRIGHT)
def test_exif_orientation(seen, format, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    expected = UPRIGHT[orientation](seen(encoded(PICTURE, format)))
    assert np.array_equal(seen(encoded(PICTURE, format, exif=exif)), expected)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_damaged_exif_is_ignored(seen, format):
    damaged = encoded(PICTURE, format, exif=b"Exif\0\0not a table of tags")
    assert np.array_equal(seen(damaged), seen(encoded(PICTURE, format)))


def test_first_frame_of_an_animation(seen):
    first, second = (Image.new("RGB", (2, 2), colour) for colour in ("red", "blue"))
    assert seen(encoded(first, "GIF", save_all=True, append_images=[second]))[0, 0, 0] == 255


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP"])
def test_cut_off_file_is_invalid_whatever_other_code_allows(seen, monkeypatch, format):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    whole = encoded(noise(64, 64), format)
    with pytest.raises(InvalidRowError, match=r"cut off|no image"):
        seen(whole[: len(whole) * 3 // 4])
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_files_with_no_one_look_or_that_would_run_a_program(seen):
    with pytest.raises(InvalidRowError, match="floating-point"):
        seen(encoded(GREY.astype(np.float32), "TIFF"))
    with pytest.raises(InvalidRowError, match="no image, or not one of"):
        seen(encoded(PICTURE, "EPS"))


def claiming_size(width, height):
    file = bytearray(encoded(PICTURE))
    file[16:24] = struct.pack(">II", width, height)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    return bytes(file)


@pytest.mark.parametrize("side", [11_000, 100_000])
def test_pixel_limit_is_checked_before_decoding(seen, side):
    with pytest.raises(InvalidRowError, match=r"past limits\['imagePixels'\] of 120,000,000"):
        seen(claiming_size(side, side))


def test_pixel_limit_can_be_changed_and_covers_resizing(score_alone):
    files = {"x": (BINARY, [encoded(noise(*size)) for size in [(5, 5), (6, 5), (1, 9)]])}
    config = {"size": {"shortest_edge": 2}}
    why = score_alone(
        pixels(), files, imageConfig=config, limits={"imagePixels": 25}, errorCol="why"
    )["why"]
    assert why[0] is None
    assert "picture of 5 by 6 pixels" in why[1]
    assert "resized to one of 18 by 2 pixels" in why[2]


@pytest.mark.parametrize("threads", [1, 2])
def test_memory_does_not_grow_with_the_rows(score_alone, threads):
    """Decoded all at once, these would take 1.2 GB."""
    body = "y = ReduceMax<axes=[1,2,3], keepdims=0>(x)"
    brightest = models.model("(float[N,3,512,512] x) => (float[N] y)", body)
    levels = [level % 256 for level in range(400)]
    files = {"x": (BINARY, [encoded(np.full((2, 2), level, np.uint8)) for level in levels])}
    tracemalloc.start()
    try:
        results = score_alone(brightest, files, imageConfig=UNCHANGED, numThreads=threads)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert results["y"] == levels
    assert peak < 250 << 20


@pytest.mark.parametrize(("source", "column"), [("binaryFile", "content"), ("image", "image")])
def test_sparks_sources(spark, transport, tmp_path, source, column):
    clear = np.dstack([PICTURE, np.zeros_like(GREY)])
    for name, picture in {"a": PICTURE, "b": GREY, "c": clear}.items():
        (tmp_path / f"{name}.png").write_bytes(encoded(picture))
    (tmp_path / "d.png").write_text("no image")
    frame = spark.read.format(source).load(str(tmp_path))
    frame = frame.withColumn("name", F.col("path" if source == "binaryFile" else "image.origin"))
    frame = frame.unionByName(spark.sql("select 'z' name"), allowMissingColumns=True)
    stage = OnnxTransformer(
        model=pixels(), inputCol=column, imageConfig=UNCHANGED, errorCol="why", transport=transport
    )
    rows = sorted(stage.transform(frame).select("name", "y", "why").collect())
    white = np.full_like(PICTURE, 255)
    assert [row.y for row in rows] == [a.tolist() for a in (PICTURE, as_colour(GREY), white)] + [
        None
    ] * 2
    assert "image" in rows[3].why
    assert "null" in rows[4].why
