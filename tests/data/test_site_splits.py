"""The training and test splits that sites and published folders bring with them."""

import numpy as np
import pytest
from PIL import Image


def pictures(root, *folders):
    draw = np.random.default_rng(len(str(root)))
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for at in range(5):
            pixels = draw.integers(0, 256, (4, 4), dtype=np.uint8)
            Image.fromarray(pixels).save(root / folder / f"{at}.png")
    return str(root)


def arrays(root, *folders):
    x, y = np.random.default_rng(0).random((10, 3)), np.arange(10) % 2
    splits = {"x_train": x, "y_train": y, "x_test": x / 2, "y_test": y}
    np.savez(root.with_suffix(".npz"), **(splits if "test/a" in folders else {"x": x, "y": y}))
    return str(root.with_suffix(".npz"))


@pytest.mark.parametrize("write", [pictures, arrays])
def test_a_test_split_that_only_some_sites_have_is_reported(write, load, tmp_path):
    split = ("train/a", "train/b", "test/a", "test/b")
    north, east = write(tmp_path / "north", *split), write(tmp_path / "east", *split)
    south = write(tmp_path / "south", "a", "b")
    uneven, even = load(clients={"s": south, "n": north}), load(clients={"e": east, "n": north})
    assert any(f"{north} has a test split and {south} has none" in w for w in uneven.warnings)
    assert not even.test_is_random_split and not any("test split" in w for w in even.warnings)


@pytest.mark.parametrize(
    ("train", "test"), [("Final_Training/Images", "Final_Test/Images"), ("trainval", "test")]
)
def test_published_splits(train, test, load, tmp_path):
    folders = [f"{split}/{label}" for split in (train, test) for label in "ab"]
    dataset = load(pictures(tmp_path / "signs", *folders))
    assert dataset.class_names == ("a", "b")
    assert dataset.test_rows.tolist() == list(range(10, 20))
