import numpy as np
import pytest
from PIL import ExifTags, Image

from fedpriv.errors import InputError

GREY = np.random.default_rng(0).integers(0, 256, (8, 12, 10), dtype=np.uint8)


def put(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.fixture
def folder(tmp_path):
    for at, pixels in enumerate(GREY):
        put(tmp_path / "clean" / ("s2", "s10")[at // 4] / f"{at + 8}.png", Image.fromarray(pixels))
    return tmp_path / "clean"


def test_classes_and_files_come_in_natural_order(load, folder):
    dataset = load(folder)
    assert dataset.is_image and dataset.class_names == ("s2", "s10") and not dataset.warnings
    np.testing.assert_allclose(dataset.records.x[:, 0], GREY / 255, rtol=1e-6)


def test_modes_extensions_and_stray_files_do_not_change_the_data(load, folder, save, tmp_path):
    forms = ["RGB.bmp", "RGBA.PNG", "L.pgm", "P.gif", "LA.png", "RGB.tiff", "I;16.png", "RGB.ppm"]
    for at, (pixels, form) in enumerate(zip(GREY, forms, strict=True)):
        mode, suffix = form.split(".")
        deep = Image.fromarray(pixels.astype(np.uint16) * 257)
        image = deep if mode == "I;16" else Image.fromarray(pixels).convert(mode)
        put(tmp_path / "mixed" / ("s2", "s10")[at // 4] / f"{at + 8}.{suffix}", image)
    for stray in (".DS_Store", "README", "s2/._8.png", "s2/Thumbs.db", "__MACOSX/s2/8.png"):
        save("not an image", f"mixed/{stray}")
    dataset = load(tmp_path / "mixed")
    assert dataset.sha256 == load(folder).sha256 and not dataset.warnings


def test_mixed_sizes_and_colours(load, folder, save):
    put(folder / "s2" / "1.jpg", Image.new("RGB", (40, 30), (255, 0, 0)))
    save("", "clean/s2/scan.dcm")
    dataset = load(folder)
    assert dataset.input_shape == (3, 12, 10)
    np.testing.assert_allclose(dataset.records.x[0].mean(axis=(1, 2)), [1, 0, 0], atol=0.02)
    np.testing.assert_allclose(dataset.records.x[1:, 2], GREY / 255, rtol=1e-6)
    assert "(.dcm)" in dataset.warnings[0] and "1 of 9 images were resized" in dataset.warnings[1]
    assert load(folder, image_size=[4, 6]).input_shape == (3, 4, 6)


def test_photographs_are_turned_upright(load, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    white_left = np.repeat([[255] * 16 + [0] * 16], 16, axis=0).astype(np.uint8)
    for label in "ab":
        put(tmp_path / label / "1.jpg", Image.fromarray(white_left), exif=exif)
    image = load(tmp_path).records.x[0, 0]
    assert image.shape == (32, 16) and image[:16].mean() > 0.95 > 0.05 > image[16:].mean()


def test_train_and_test_folders_and_sites(load, folder, tmp_path):
    for at, pixels in enumerate(GREY):
        part = "test" if at < 2 else "train"
        put(tmp_path / "split" / part / "ab"[at % 2] / f"{at}.png", Image.fromarray(pixels))
    dataset = load(tmp_path / "split")
    assert dataset.class_names == ("a", "b") and dataset.test_rows.tolist() == [6, 7]
    sites = load(clients={"one": str(folder), "two": str(tmp_path / "split")})
    assert len(sites.class_names) == 4 and sites.owner.tolist() == [0] * 8 + [1] * 8


def test_a_damaged_image_is_named(load, folder):
    path = folder / "s2" / "9.png"
    path.write_bytes(path.read_bytes()[:80])
    with pytest.raises(InputError, match=r"9\.png is not a readable image"):
        load(folder)
