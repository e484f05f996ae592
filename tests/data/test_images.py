"""Reading pictures, preprocessing them, and folders of them."""

import os
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from app_support import photo, serving, write_crops
from PIL import Image, ImageOps
from support import need

from froog import data
from froog.data.preprocessing import preprocessing_like

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def saved(tmp_path, image, name="x.png", **options):
    image.save(tmp_path / name, **options)
    return data.load_image(tmp_path / name)


@pytest.mark.parametrize("name", ["x.png", "x.bmp", "x.tiff", "x.webp", "x.ppm"])
def test_formats_are_told_by_content(tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(data.load_image((tmp_path / name).rename(tmp_path / "x.jpg")), PIXELS)


@pytest.mark.parametrize("name", ["x.png", "x.jpg", "x.tiff"])
@pytest.mark.parametrize("orientation, turns", [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(tmp_path, name, orientation, turns):
    upright = np.zeros((32, 48, 3), np.uint8)
    upright[:16, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    found = saved(tmp_path, Image.fromarray(np.rot90(upright, turns)), name, exif=exif)
    np.testing.assert_allclose(found, upright, atol=4)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_agrees_with_pillow(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    found = saved(tmp_path, Image.fromarray(PIXELS), exif=exif)
    np.testing.assert_array_equal(found, ImageOps.exif_transpose(Image.open(tmp_path / "x.png")))


@pytest.mark.parametrize("name", ["x.png", "x.tiff", "x.pgm"])
def test_sixteen_bits_are_scaled(tmp_path, name):
    image = Image.fromarray(np.array([[0, 16448, 32896, 65535]], np.uint16))
    assert saved(tmp_path, image, name).tolist() == [[[value] * 3 for value in (0, 64, 128, 255)]]


def test_floats_are_scaled_or_refused(tmp_path):
    assert saved(tmp_path, Image.fromarray(np.float32([[0, 0.2, 1]])), "x.tif")[0, :, 0].tolist() == [
        0,
        51,
        255,
    ]
    with pytest.raises(ValueError, match="x.tif.*values run from -5"):
        saved(tmp_path, Image.fromarray(np.float32([[-5, 1000]])), "x.tif")


def test_every_mode_becomes_rgb_over_white(tmp_path):
    rgba = Image.fromarray(np.uint8([[[255, 0, 0, 255], [0, 0, 0, 0], [0, 0, 0, 128]]]))
    assert saved(tmp_path, rgba).tolist() == [[[255, 0, 0], [255] * 3, [127] * 3]]
    assert saved(tmp_path, rgba.convert("LA"))[0, 1:].tolist() == [[255] * 3, [127] * 3]
    palette = Image.fromarray(np.uint8([[0, 1]])).convert("P")
    palette.putpalette([0, 0, 255, 9, 9, 9])
    for name in ("x.png", "x.gif"):
        assert saved(tmp_path, palette, name, transparency=1).tolist() == [[[0, 0, 255], [255] * 3]]
    assert saved(tmp_path, Image.new("1", (1, 1), 1)).tolist() == [[[255] * 3]]
    cyan = saved(tmp_path, Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "x.jpg")
    np.testing.assert_allclose(cyan[0, 0], [0, 255, 255], atol=2)


def png_claiming(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIB4x", side, side, 8)) + chunk(b"IDAT")


def test_bad_pictures_are_named(tmp_path):
    cases = {
        "empty": b"",
        "not a picture": b"<html>hello</html>",
        "truncated": photo("rocket.jpg").read_bytes()[:20_000],
        "over the limit": png_claiming(20_000),
        "HEIC": b"\0\0\0\x18ftypheic" + bytes(100),
    }
    for cause, content in cases.items():
        (tmp_path / "bad.jpg").write_bytes(content)
        with pytest.raises(ValueError, match=f"bad.jpg: .*{cause}"):
            data.load_image(tmp_path / "bad.jpg")


def test_urls_are_read_afresh(tmp_path):
    with serving(tmp_path) as url:
        for pixels in (PIXELS, 255 - PIXELS):
            Image.fromarray(pixels).save(tmp_path / "a é.png")
            np.testing.assert_array_equal(data.load_image(f"{url}/a é.png"), pixels)
        with pytest.raises(OSError, match="gone.png.*404"):
            data.load_image(f"{url}/gone.png")


@pytest.mark.parametrize("is_tall", [False, True])
def test_preprocessing_equals_resizing_then_cropping(is_tall):
    image = Image.open(photo("chelsea.png"))  # 451 x 300
    size, box = (384, 256), (80, 16, 304, 240)
    if is_tall:
        image, size, box = image.transpose(Image.TRANSPOSE), (256, 384), (16, 80, 240, 304)
    pixels = np.asarray(image.resize(size, Image.BICUBIC).crop(box)) / 255
    expected = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    error = np.abs(data.Preprocessing()(np.asarray(image)) - expected.transpose(2, 0, 1))
    assert error.max() < 0.04  # two levels of 255: Pillow rounds between its two passes


def test_odd_sizes_can_be_preprocessed():
    for shape in [(1, 1), (1, 30_000), (30_000, 2)]:
        for augment in (None, np.random.default_rng(0)):
            assert data.Preprocessing()(np.zeros((*shape, 3), np.uint8), augment).shape == (3, 224, 224)


def test_a_digit_on_paper_is_made_to_look_like_mnist():
    images = data.digits().train_images
    preprocessing = preprocessing_like(images)
    for image in images[:10]:
        pixels = np.rint(image[0] * 255).astype(np.uint8)
        np.testing.assert_allclose(preprocessing(pixels), image, atol=1e-6)
        paper = Image.new("L", (500, 400), 255)
        paper.paste(ImageOps.invert(Image.fromarray(pixels).resize((200, 200))), (30, 150))
        found = preprocessing(np.asarray(paper) // 2 + 60)
        assert np.corrcoef(found.ravel(), image.ravel())[0, 1] > 0.7


@pytest.fixture
def folder(tmp_path):
    classes = {"cat": "chelsea.png", unicodedata.normalize("NFD", "café 猫"): "coffee.png"}
    root = write_crops(tmp_path / "photos", classes, 10)
    for stray in (".DS_Store", "cat/Thumbs.db", "cat/._0.JPG", "notes/a.txt", ".git/x.png", "__MACOSX/x.png"):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_text("not a picture")
    return root


def test_a_folder_ignores_stray_files_and_loops(folder):
    os.symlink(folder / "cat", folder / "cat" / "again")
    found = data.image_folder(folder)
    assert found.classes == ("café 猫", "cat") and found.labels.tolist() == [0] * 10 + [1] * 10
    with pytest.raises(ValueError, match="no subfolder with pictures"):
        data.image_folder(folder / "notes")


def test_the_split_is_stratified_and_disjoint(folder):
    train, validation = data.image_folder(folder, augment=True).split(0.3)
    assert np.bincount(validation.labels).tolist() == [3, 3] and len(train) == 14
    assert not set(train.paths) & set(validation.paths) and train.augment and not validation.augment


def test_broken_pictures_can_be_left_out(folder):
    path = folder / "cat" / "3.JPG"
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match="3.JPG"):
        list(data.batches(data.image_folder(folder)))
    with pytest.warns(UserWarning, match="3.JPG"):
        assert len(data.image_folder(folder).readable()) == 19


def test_augmentation_is_new_each_epoch_and_resumes_exactly(folder):
    pictures = data.image_folder(folder, data.Preprocessing((16, 16)), augment=True)
    loader, again = data.batches(pictures, size=8), data.batches(pictures, size=8)
    running = iter(loader)
    first, _ = next(running)
    again.load_state_dict(loader.state_dict())
    assert [x.tolist() for x, _ in again] == [x.tolist() for x, _ in running]
    assert next(iter(loader))[0].tolist() != first.tolist()


def test_only_a_few_batches_are_decoded_ahead(folder):
    decoded = []

    class Counting(data.Preprocessing):
        def __call__(self, *args):
            decoded.append(args)
            return super().__call__(*args)

    for count, _ in enumerate(data.batches(data.image_folder(folder, Counting((8, 8))), size=2), 1):
        assert len(decoded) <= 2 * (count + 2)
    assert len(decoded) == 20


@pytest.mark.parametrize(
    "values, options",
    [
        (np.float32([-0.01, 0.2, 1.01]), {}),
        (np.float32([0, 51, 255]), {}),
        (np.float32([1, 0.8, 0]), {"photometric": "miniswhite"}),
        (np.uint16([65535, 52428, 0]), {"photometric": "miniswhite"}),
        (np.uint8([255, 204, 0]), {"photometric": "miniswhite"}),
        (np.int16([0, 6553, 32767]), {}),
        (np.int32([0, 51, 255]), {}),
        (np.uint32([0, 13107, 65535]), {}),
    ],
    ids=str,
)
def test_deep_tiffs(tmp_path, values, options):
    need("tifffile").imwrite(tmp_path / "x.tif", values[None], **options)
    assert data.load_image(tmp_path / "x.tif")[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize(
    "values, cause",
    [
        (np.float32([[0, 3]]), "values run from"),
        (np.float32([[0, np.nan]]), "values run from"),
        (np.uint32([[0, 2**32 - 1]]), "values run from"),
        (np.ones((2, 2, 3), np.float32), "colour in floats"),
    ],
)
def test_a_tiff_that_would_be_misread_is_refused(tmp_path, values, cause):
    need("tifffile").imwrite(tmp_path / "x.tif", values, photometric="rgb" if values.ndim == 3 else None)
    with pytest.raises(ValueError, match=cause):
        data.load_image(tmp_path / "x.tif")
