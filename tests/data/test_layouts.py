"""Tables and arrays as they are published."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedpriv.errors import InputError

DATES = [datetime.date(2021, 1, 1) + datetime.timedelta(days=17 * at) for at in range(60)]


@pytest.fixture
def column(load, save):
    def load_(values, **keys):
        rows = [["c", "y"], *([value, at % 2] for at, value in enumerate(values))]
        return load(save(rows), label="y", **keys)

    return load_


@pytest.mark.parametrize(
    "layout",
    [
        *("%d.%m.%y", "%d-%m-%y", "%m-%d-%y", "%d.%m.%y 00:00", "%d. %m. %Y", "%d%b%Y", "%d%b%y"),
        *("%d%b%Y:00:00:00", "%d/%b/%Y", "%b-%d-%Y", "%Y-%b-%d", "%a, %d %b %Y", "%dth %B %Y"),
        *("%Y年%m月%d日", "%Y년 %m월 %d일", "%Y. %m. %d.", "%d.%m.%Y.", "%Y%m%dT000000Z"),
        *("%Y-%m-%d 00:00:00 UTC", "%a, %d %b %Y 00:00:00 GMT", "%a %b %e 00:00:00 %Y"),
    ],
)
def test_short_dates(layout, column):
    assert column(f"{date:{layout}}".upper() for date in DATES).sha256 == column(DATES).sha256


def test_a_year_that_may_come_first_is_asked_for(column):
    texts = [f"{date:%y-%m-%d}" for date in DATES]
    with pytest.raises(InputError, match=r"day or the year.*year_first"):
        column(texts)
    assert column(texts, date_order="year_first").sha256 == column(DATES).sha256


def test_two_digit_years_in_the_future_are_reported(column):
    warnings = column(f"22.06.{year}" for year in range(60, 90)).warnings
    assert any("9 dates with two-digit years" in each for each in warnings)


@pytest.mark.parametrize("codes", [("1.2.10", "1.3.11"), ("20-45-77", "10-11-12", "40-47-84")])
def test_codes_that_resemble_dates_stay_categories(codes, column):
    assert dict(column(codes * 20).column_readings)["c"].startswith("category")


def test_numbers_outnumbered_by_a_word_for_a_gap_are_reported(column):
    def hints(values, **keys):
        return [each for each in column(values, **keys).warnings if "data.missing" in each]

    doses = [at / 4 if at % 3 == 0 else "not measured" for at in range(90)]
    assert "'not measured'" in hints(doses)[0]
    assert not hints(doses, missing=["not measured"]) and not hints(doses, categorical=["c"])
    assert not hints(["1", "2", "3+", "3+", "3+"] * 18)


@pytest.mark.parametrize(
    "names", [("Xtr", "Ytr", "Xte", "Yte"), ("trn_imgs", "trn_lbls", "tst_imgs", "tst_lbls")]
)
def test_abbreviated_array_names(names, load, tmp_path):
    x, y = np.arange(60.0).reshape(30, 2), np.arange(30) % 3
    np.savez(tmp_path / "a.npz", **dict(zip(names, (x[:21], y[:21], x[21:], y[21:]), strict=True)))
    dataset = load(tmp_path / "a.npz")
    np.testing.assert_array_equal(dataset.records.x[dataset.test_rows], x[21:])
    np.testing.assert_array_equal(dataset.records.y, y)


SPACED = {
    "one space": " ".join,
    "aligned": lambda row: "".join(f"{cell:>14}" for cell in row) + "  ",
    "tabs and spaces": lambda row: "   ".join(row[:-1]) + "\t" + row[-1],
    "doubled tabs": lambda row: ("\t\t" if row[0].endswith("7") else "\t").join(row),
    "decimal commas": lambda row: " ".join(row).replace(".", ","),
}


@pytest.mark.parametrize("name", SPACED)
@pytest.mark.parametrize("has_header", [True, False])
def test_white_space_separates(name, has_header, load, save, patients):
    header, *records = rows = [[cell or "?" for cell in row] for row in patients()]
    clean = load(save(rows), label="outcome")
    quoted = [[f'"{cell}"' if " " in cell else cell for cell in row] for row in records]
    lines = map(SPACED[name], [header] * has_header + quoted)
    keys = {} if has_header else {"header": header}
    assert load(save("\r\n".join(lines), "t.data"), label="outcome", **keys).sha256 == clean.sha256


@pytest.mark.parametrize("separator", [",", "\t", ", "])
def test_spaces_within_cells_do_not_separate(separator, load, save):
    lines = [f"road name{separator}y", *(f"Route {at % 3}{separator}{at % 2}" for at in range(60))]
    assert load(save("\n".join(lines)), label="y").columns[0].categories[0] == "Route 0"


def test_an_unknown_separator_is_named_as_the_cause(load, save):
    with pytest.raises(InputError, match=r"only one column, 'a::y'\. Separate"):
        load(save("a::y\n" + "".join(f"{at}::{at % 2}\n" for at in range(9))), label="y")


def test_repeated_columns(load, save, patients, tmp_path):
    rows = patients()
    clean = load(save(rows), label="outcome").sha256
    twice = [[*row, row[0], row[3]] for row in rows]
    assert load(save(twice), label="outcome").sha256 == clean
    header, *records = twice
    table = pa.table([list(each) for each in zip(*records, strict=True)], names=header)
    pq.write_table(table, tmp_path / "t.parquet")
    assert load(tmp_path / "t.parquet", label="outcome").sha256 == clean

    twice[5][4] = "1"
    path = save(twice, "unequal.csv")
    with pytest.raises(InputError, match=r"'age', which differ in row 6.*data\.repeated_columns"):
        load(path, label="outcome")
    assert load(path, label="outcome", repeated_columns="first").sha256 == clean
    last = load(save([row[1:5] for row in twice]), label="outcome").sha256
    assert load(path, label="outcome", repeated_columns="last").sha256 == last != clean
    both = load(path, label="outcome", repeated_columns="all", drop=["outcome (2)"])
    assert [each.name for each in both.columns] == ["age", "age (2)", "dose", "town"]
    assert len(load(path, label="outcome", drop=["age"]).columns) == 2


@pytest.mark.parametrize("gap", ["", "?", "NA", "-"])
def test_rows_with_no_label_can_be_left_out(gap, load, save, patients):
    rows = patients()

    def read(first, **keys):
        clients = {"a": str(save(first, "a.csv")), "b": str(save(patients(seed=1), "b.csv"))}
        return load(clients=clients, label="outcome", **keys)

    without = read(rows[:5] + rows[6:])
    rows[5][3] = gap
    with pytest.raises(InputError, match=r"row 6.*data\.drop_unlabelled"):
        read(rows)
    dataset = read(rows, drop_unlabelled=True)
    assert dataset.sha256 == without.sha256 and np.bincount(dataset.owner).tolist() == [59, 60]
    assert "no label were left out" in dataset.warnings[0]


@pytest.mark.parametrize(
    ("value", "gives_it_away"),
    [
        (lambda y, noise: y, True),
        (lambda y, noise: ["alive", "dead"][y], True),
        (lambda y, noise: 10 * y + noise, True),
        (lambda y, noise: "AB"[y] + str(int(noise > 0)), True),
        (lambda y, noise: noise if y else "", True),
        (lambda y, noise: y ^ (noise > 2.5), True),
        (lambda y, noise: y + noise, False),
        (lambda y, noise: f"note {noise}", False),
        (lambda y, noise: 0, False),
    ],
)
def test_a_column_that_gives_the_label_away(value, gives_it_away, load, save):
    draw = np.random.default_rng(0)
    labels = (draw.random(400) < 0.3).astype(int).tolist()
    rows = [["c", "y"], *([value(y, draw.normal()), y] for y in labels)]
    warnings = load(save(rows), label="y").warnings
    assert any("'c' alone gives the label" in each for each in warnings) == gives_it_away


@pytest.mark.parametrize(
    ("name", "value", "is_hinted"),
    [
        ("lesion_id", lambda at: at // 2, True),
        ("subject#", lambda at: at // 5, True),
        ("lesion", lambda at: f"HAM_{at // 3:05}", True),
        ("visit_id", lambda at: at, False),
        ("ward_id", lambda at: at % 4, False),
    ],
)
@pytest.mark.parametrize("is_dropped", [True, False])
def test_an_identifier_that_repeats(name, value, is_hinted, is_dropped, load, save):
    path = save([[name, "x", "y"], *([value(at), at + 0.5, at % 2] for at in range(120))])

    def hinted(**keys):
        return any("whom a record is" in each for each in load(path, label="y", **keys).warnings)

    assert hinted(drop=[name] * is_dropped) == is_hinted
    assert not hinted(person=name)


@pytest.mark.parametrize(
    "names",
    [
        "train_images train_labels test_images test_labels",
        "X_train y_train X_val y_val",
        "trainX trainY testX testY",
        "features_train target_train features_test target_test",
        "images labels",
        "data target",
        "arr_0 arr_1",
    ],
)
def test_usual_names_of_arrays(names, load, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (40, 4, 4), dtype=np.uint8)
    y = (np.arange(40) % 2)[:, None]
    arrays = (x, y) if names.count(" ") == 1 else (x[:30], y[:30], x[30:], y[30:])
    np.savez(tmp_path / "a.npz", **dict(zip(names.split(), arrays, strict=True)))
    dataset = load(tmp_path / "a.npz")
    np.testing.assert_allclose(dataset.records.x[:, 0], x / 255, rtol=1e-6)
    assert dataset.records.y.tolist() == y[:, 0].tolist()
    assert dataset.test_is_random_split or dataset.test_rows.tolist() == list(range(30, 40))
    assert dataset.test_is_random_split == (len(arrays) == 2)


def test_a_third_split_is_reported_as_unused(load, tmp_path):
    arrays = {
        f"{split}_{name}": np.arange(10) % modulus
        for split in ("train", "val", "test")
        for name, modulus in (("images", 99), ("labels", 2))
    }
    np.savez(tmp_path / "a.npz", **arrays)
    dataset = load(tmp_path / "a.npz")
    assert len(dataset.records) == 20 and "'val_images'" in dataset.warnings[0]
