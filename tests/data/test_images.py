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


@pytest.fixture
def lay_out(tmp_path):
    """Put two images in each of the folders, and return the folder above them."""

    def put_all(folders, name="{}.png"):
        for folder in folders.split():
            for at in range(2):
                put(tmp_path / folder / name.format(at), Image.fromarray(GREY[at]))
        return tmp_path

    return put_all


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("Training", "Testing", ""),
        ("train", "eval", ""),
        ("TrainSet", "val2017", ""),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred"),
        ("archive/data/train", "archive/data/test", ""),
        ("train", "test", "samples"),
        ("train", "val", "test/images"),
        ("train", "val", "test"),
        ("train", "test", "copy/train/cat copy/train/dog"),
    ],
)
def test_splits_as_they_are_published(train, test, others, load, lay_out):
    dataset = load(lay_out(f"{train}/cat {train}/dog {test}/cat {test}/dog {others}"))
    assert dataset.class_names == ("cat", "dog")
    assert dataset.records.y.tolist() == [0, 0, 1, 1] * 2
    assert dataset.test_rows.tolist() == [4, 5, 6, 7]
    assert any("was left out" in each for each in dataset.warnings) == bool(others)


@pytest.mark.parametrize(
    ("folders", "classes", "warning"),
    [
        ("car train", "car train", None),
        ("car/van car/taxi train/steam train/diesel", "car train", "was read as a class"),
        ("train/cat train/dog figures docs", "cat dog", "was left out"),
        ("PetImages/cat PetImages/dog", "cat dog", None),
        ("with_mask without_mask", "with_mask without_mask", None),
        ("train/cat train/no_pet test/Cat test/No-Pet", "cat no_pet", "as one class"),
        ("train/01 train/02 test/1 test/2", "01 02", "as one class"),
        ("train/cat train/dog test/cats test/dog", "cat cats dog", "only in a test folder"),
        ("color/cat color/dog grey/cat grey/dog", "color grey", "the same subfolders"),
        ("ill/images ill/masks well/images well/masks", "ill well", "segmentation masks"),
        ("cat dog .", "cat dog", "in no class folder"),
    ],
)
def test_classes_are_as_meant_or_a_warning_says_why_not(folders, classes, warning, load, lay_out):
    dataset = load(lay_out(folders))
    assert dataset.class_names == tuple(classes.split())
    found = [each for each in dataset.warnings if "duplicate" not in each]
    assert any(warning in each for each in found) if warning else not found


def test_letter_case_separates_classes_only_side_by_side(load, lay_out):
    top = lay_out("north/cat north/dog south/Cat south/DOG letters/a letters/A")
    clients = {name: str(top / name) for name in ("north", "south")}
    assert load(clients=clients).records.y.tolist() == [0, 0, 1, 1] * 2
    if len(list((top / "letters").iterdir())) == 2:  # unless the file system folds case
        letters = load(top / "letters")
        assert len(letters.class_names) == 2 and "side by side" in letters.warnings[0]


def test_splits_with_no_classes_are_refused(load, lay_out):
    with pytest.raises(InputError, match="no class folders in them"):
        load(lay_out("Training Testing"))


@pytest.mark.parametrize(
    ("white", "dtype", "suffix"),
    [(255, "u2", "png"), (1023, "u2", "png"), (4095, "u2", "tiff"), (255, "f4", "tiff")],
)
def test_deep_images_are_scaled_by_their_depth(white, dtype, suffix, load, folder, tmp_path):
    for at, pixels in enumerate(GREY):
        levels = (pixels / 255 * white).round().astype(dtype)
        path = tmp_path / "deep" / ("s2", "s10")[at // 4] / f"{at}.{suffix}"
        put(path, Image.fromarray(levels))
    dataset = load(tmp_path / "deep")
    assert dataset.sha256 == load(folder).sha256 and f"{white} was taken" in dataset.warnings[0]
    sites = load(clients={"a": str(folder), "b": str(tmp_path / "deep")})
    np.testing.assert_array_equal(sites.records.x[:8], sites.records.x[8:])


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_every_format_is_turned_upright(suffix, orientation, turns, load, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for at, label in enumerate("ab"):
        put(tmp_path / label / f"1.{suffix}", Image.fromarray(GREY[at]), exif=exif, lossless=True)
    upright = np.rot90(GREY[0], turns) / 255
    np.testing.assert_allclose(load(tmp_path).records.x[0, 0], upright, rtol=1e-6)
