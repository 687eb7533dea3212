"""Two sites that save the same data differently give the data that they would give saved alike."""

import datetime
import uuid

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import check
from fedpriv.scenario import load_scenario

ROWS = 40


def records(site):
    """Persons 21 to 40 are at both sites."""
    draw = np.random.default_rng(site)
    return {
        "id": [1 + at + 20 * site for at in range(ROWS)],
        "x": draw.uniform(5, 40, ROWS).round(2).tolist(),
        "y": (draw.permutation(ROWS) % 2).tolist(),
    }


@pytest.fixture
def sites(tmp_path):
    """Write both sites. Each is (file kind, column, how a value is saved, number format)."""

    def write(site, kind, column, change, number_format=None):
        table = records(site)
        table[column] = [change(value) for value in table.get(column, table["y"][::-1])]
        path = tmp_path / f"{('north', 'south')[site]}.{kind}"
        if kind == "xlsx":
            book = openpyxl.Workbook()
            for row in [list(table), *zip(*table.values(), strict=True)]:
                book.active.append(row)
            for row in list(book.active.rows)[1:]:
                row[list(table).index(column)].number_format = number_format or "General"
            book.save(path)
        elif kind == "npz":
            np.savez(path, **table)
        else:
            getattr(pd.DataFrame(table), f"to_{kind}")(path, index=False)
        return str(path)

    def both(column, north, south):
        return {
            "north": write(0, north[0], column, *north[1:]),
            "south": write(1, south[0], column, *south[1:]),
        }

    return both


def as_uuid(number):
    return uuid.uuid5(uuid.NAMESPACE_OID, str(number))


PADDED = ("csv", "{:05}".format)
PERSONS = {
    "workbook numbers": (PADDED, ("xlsx", int, "00000")),
    "Parquet integers": (PADDED, ("parquet", int)),
    "Parquet floats": (PADDED, ("parquet", float)),
    "another width": (PADDED, ("csv", "{:08}".format)),
    "two decimals": (PADDED, ("csv", "{:.2f}".format)),
    "three decimals": (PADDED, ("csv", "{:.3f}".format)),
    "Java's doubles": (("csv", lambda n: n * 10**7), ("csv", lambda n: f"{n / 10}E8")),
    "exponents": (("csv", lambda n: n * 100_000), ("csv", lambda n: f"{n * 1e5:.1e}")),
    "long floats": (("csv", lambda n: 10**14 + n * 7), ("parquet", lambda n: 1e14 + n * 7)),
    "thousands": (("csv", lambda n: n + 12_000), ("csv", lambda n: f"{n + 12_000:,}")),
    "forced text": (("csv", '="{:05}"'.format), ("xlsx", "'{:05}".format)),
    "prefix": (("csv", "P-{:04}".format), ("parquet", "p{}".format)),
    "prefix in the format": (("csv", "P{:04}".format), ("xlsx", int, '"P"0000')),
    "dashes in the format": (("csv", "000-00-{:04}".format), ("xlsx", int, "000-00-0000")),
    "two parts": (("csv", "S01-{:03}".format), ("csv", "s1/{}".format)),
    "UUID": (("csv", lambda n: f"{{{as_uuid(n)}}}".upper()), ("csv", lambda n: as_uuid(n).hex)),
    "arrays": (("npz", "{:05}".format), ("npz", float)),
    "thousands and decimals": (
        ("csv", lambda n: n + 12_000),
        ("csv", lambda n: f"{n + 12_000:,.2f}"),
    ),
    "the same with a decimal comma": (("csv", lambda n: n + 12_000), ("csv", "12.{:03},0".format)),
    "whole thousands": (("csv", lambda n: n * 1000), ("csv", "{}.000".format)),
    "zeros within": (("csv", "A01B{:03}".format), ("csv", "A1B{}".format)),
    "zeros and dashes": (("csv", "P-01-{:03}".format), ("csv", "P1-{}".format)),
    "plus sign": (PADDED, ("csv", "+{}".format)),
    "Arabic digits": (
        ("csv", str),
        ("csv", lambda n: "".join(chr(0x660 + int(d)) for d in str(n))),
    ),
    "printed bytes": (("csv", "P{}".format), ("csv", "b'P{}'".format)),
    "printed NumPy numbers": (PADDED, ("csv", "np.float64({}.0)".format)),
    "URN": (("csv", as_uuid), ("csv", lambda n: as_uuid(n).urn)),
    "hexadecimal": (
        ("csv", lambda n: f"0x{as_uuid(n).hex}"),
        ("csv", lambda n: rf"\x{as_uuid(n).hex}"),
    ),
    "addresses": (("csv", "mailto:a{}@b.org".format), ("csv", "<A{}@b.org>".format)),
    "letter case in arrays": (("npz", "P{}".format), ("npz", "p{}".format)),
}


@pytest.mark.parametrize("name", PERSONS)
def test_a_person_at_both_sites_is_one_person(name, load, sites):
    dataset = load(clients=sites("id", *PERSONS[name]), label="y", person="id")
    truth = records(0)["id"] + records(1)["id"]
    assert len(set(zip(dataset.person, truth, strict=True))) == len(set(dataset.person)) == 60


def test_that_person_s_epsilon_is_that_of_files_saved_alike(sites):
    def epsilons(south):
        data = {"clients": sites("id", PADDED, south), "label": "y", "person": "id"}
        privacy = {"dp_sgd": {"noise_multiplier": 2}}
        scenario = {"data": data, "model": {"name": "logistic"}, "privacy": privacy}
        guarantees = check(load_scenario(scenario)).privacy.guarantees
        return {each.unit: each.epsilon for each in guarantees if each.observer == "server"}

    found = epsilons(("xlsx", int))
    assert found == epsilons(PADDED) and found["person"] > 1.3 * found["record"]


@pytest.mark.parametrize(
    ("north", "south", "warning"),
    [
        ("N{:03}".format, "S{:03}".format, None),
        ("1-1{}".format, "11-{}".format, None),
        (str, "-{}".format, None),
        ("MRN{}".format, "PAT-{}".format, "different forms"),
        (as_uuid, lambda n: f"Patient/{as_uuid(n)}", "different forms"),
        ("+44 7700 900{:03}".format, "07700900{:03}".format, "different forms"),
        (lambda n: as_uuid(n).hex, lambda n: as_uuid(-n).hex, None),
        ("a01b{:02}".format, "a1b{:03}".format, None),
        ("a{:07}".format, "{:08}".format, "bare number at one site"),
        ("MRN883{:03}".format, "ID883{:03}".format, "prefix"),
        ("{}.10".format, "{}.1".format, "final zeros"),
        ("José{}".format, "Jose{}".format, "accents"),
        (lambda n: f"Sm{'i' * n}th, Jo", lambda n: f"Jo Sm{'i' * n}th", "word order"),
        ("123-45-6{:03}".format, "123-456-{:03}".format, "grouping"),
        ("P{:03}".format, str, "bare number at one site"),
        (lambda n: f"{n // 2:0{3 + n % 2}}", "S{}".format, "only in leading zeros"),
    ],
)
def test_identifiers_that_may_differ_stay_apart(north, south, warning, load, sites):
    dataset = load(clients=sites("id", ("csv", north), ("csv", south)), label="y", person="id")
    assert len(set(dataset.person)) == 2 * ROWS
    found = [each for each in dataset.warnings if each.startswith("data.person")]
    assert warning in found[0] if warning else not found


@pytest.mark.parametrize(
    ("start", "south"),
    [
        (123_456_789_000, ("csv", "{:.5E}".format)),
        (123_456_789_000, ("parquet", np.float32)),
        (123_456_789_012_345_000, ("parquet", float)),
        (123_456_789_012_345_000, ("xlsx", float)),
        (1_234_567_890_123_000, ("csv", lambda n: n // 10 * 10)),
    ],
)
def test_identifiers_that_lost_digits_are_refused(start, south, load, sites):
    kind, change = south
    clients = sites("id", ("csv", lambda n: start + n), (kind, lambda n: change(start + n)))
    with pytest.raises(InputError, match=r"south.*column 'id'.*lost its last digits"):
        load(clients=clients, label="y", person="id")


def test_an_array_of_identifiers_that_lost_digits_is_refused(load, sites):
    def clients(start):
        return sites("id", ("npz", lambda n: start + n), ("npz", lambda n: np.float32(start + n)))

    assert len(set(load(clients=clients(16_000_000), person="id").person)) == 60
    with pytest.raises(InputError, match=r"'id' of .*south.*lost its last digits"):
        load(clients=clients(17_000_000), person="id")


def test_a_number_with_and_without_letters_in_one_file_is_reported(load, save):
    rows = [[f"{prefix}{at}", at, at % 2] for prefix in ("P", "") for at in range(1, 31)]
    dataset = load(save([["id", "x", "y"], *rows]), label="y", person="id")
    assert len(set(dataset.person)) == 60
    assert any("that number with letters" in each for each in dataset.warnings)


def test_hashes_that_resemble_each_other_by_chance_draw_no_warning(load, sites):
    def hashes(twin):
        return ("csv", lambda n: twin if n == 30 else as_uuid(f"{twin}{n}").hex[:8])

    dataset = load(
        clients=sites("id", hashes("ab123456"), hashes("fe123456")), label="y", person="id"
    )
    assert len(set(dataset.person)) == 2 * ROWS
    assert not any(each.startswith("data.person") for each in dataset.warnings)


def test_persons_are_matched_between_the_owners_of_one_table(load, save):
    rows = [[site, f"{at:0{site}}", at, at % 2] for site in (3, 5) for at in range(30)]
    dataset = load(save([["site", "id", "x", "y"], *rows]), label="y", owner="site", person="id")
    np.testing.assert_array_equal(dataset.person[:30], dataset.person[30:])


def test_a_unit_that_only_one_site_writes_is_reported(load, sites):
    def warnings(south):
        clients = sites("x", ("csv", "{} kg".format), ("csv", south))
        return " ".join(load(clients=clients, label="y", drop=["id"]).warnings)

    assert "has no unit" in warnings(lambda kg: round(2.2 * kg, 1))
    assert "has no unit" not in warnings("{}kg".format)


def words(*pair):
    return pair.__getitem__


def day(number):
    return datetime.date(2021, 1, 1) + datetime.timedelta(days=int(number * 20))


PERCENT, YES = ("csv", "{}%".format), ("csv", words("No", "Yes"))
ISO = ("csv", lambda x: day(x).isoformat())
PAIRS = {
    "percent cells": ("x", PERCENT, ("xlsx", lambda x: x / 100, "0.00%")),
    "percent cells beside plain ones": ("x", ("csv", float), ("xlsx", lambda x: x / 100, "0%")),
    "a percent sign in the format": ("x", PERCENT, ("xlsx", float, '0.00"%"')),
    "fractions": ("x", PERCENT, ("parquet", lambda x: x / 100)),
    "no percent sign": ("x", PERCENT, ("parquet", float)),
    "currency": ("x", ("csv", "${:,.2f}".format), ("xlsx", float, '"$"#,##0.00')),
    "accounting": ("x", ("csv", "{} €".format), ("xlsx", float, "_-* #,##0.00\\ [$€-407]_-")),
    "date cells": ("x", ISO, ("xlsx", day, "dd.mm.yy")),
    "timestamps": ("x", ISO, ("parquet", lambda x: pd.Timestamp(day(x), tz="UTC"))),
    "compact dates": ("x", ISO, ("parquet", lambda x: int(f"{day(x):%Y%m%d}"))),
    "Y and N": ("y", YES, ("csv", words("N", "Y"))),
    "boolean label": ("y", YES, ("parquet", bool)),
    "numeric label": ("y", YES, ("xlsx", int)),
    "label in capitals": ("y", YES, ("csv", words("NO", "YES"))),
    "German label": ("y", YES, ("csv", words("Nein", "Ja"))),
    "padded label": ("y", ("csv", words("01", "02")), ("parquet", words(1.0, 2.0))),
    "boolean feature": ("flag", ("parquet", bool), ("csv", float)),
    "T and F": ("flag", YES, ("csv", words("F", "T"))),
    "postcodes": ("code", ("csv", words("02134", "10115")), ("xlsx", words(2134, 10115))),
    "diagnoses": ("code", ("csv", words("250.10", "428")), ("parquet", words(250.1, 428))),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_column_saved_in_two_ways(name, load, sites):
    column, north, south = PAIRS[name]
    keys = {"label": "y", "person": "id", "categorical": ["code"] * (column == "code")}
    alike = load(clients=sites(column, north, north), **keys)
    dataset = load(clients=sites(column, north, south), **keys)
    assert dataset.sha256 == alike.sha256 and len(dataset.class_names) == 2
    np.testing.assert_array_equal(dataset.records.x, alike.records.x)


def test_percent_cells_stay_fractions_beside_fractions(load, sites):
    plain, cells = ("csv", lambda x: round(x / 100, 4)), ("xlsx", lambda x: round(x / 100, 4), "0%")
    digests = {
        load(clients=sites("x", *pair), label="y", drop=["id"]).sha256
        for pair in ((plain, plain), (plain, cells), (cells, cells))
    }
    assert len(digests) == 1


def test_a_site_that_only_says_no_changes_no_spelling(load, sites):
    clients = sites("y", ("csv", words("No", "Sí")), ("csv", words("No", "No")))
    assert load(clients=clients, label="y").class_names == ("No", "Sí")


def test_two_currencies_are_refused(load, sites):
    clients = sites("x", ("xlsx", float, '"$"0.00'), ("xlsx", float, "[$€-407]0.00"))
    with pytest.raises(InputError, match="Use one unit"):
        load(clients=clients, label="y")


def test_the_stated_spelling_of_yes_and_no_is_kept(load, sites):
    clients = sites("y", YES, ("csv", words("N", "Y")))
    dataset = load(clients=clients, label="y", categories={"y": [1, 0]})
    assert dataset.records.y.tolist() == [1 - y for y in records(0)["y"] + records(1)["y"]]


@pytest.mark.parametrize(
    ("column", "north", "south", "expected"),
    [
        ("y", words("ill", "well"), words("sick", "well"), ["The label", "'sick' only at 'south'"]),
        ("y", int, words(1, 2), ["The label", "'2' only at 'south'", "'0' only at 'north'"]),
        ("sex", words("F", "M"), words("Female", "Male"), ["'sex'", "'Male'", "only at 'south'"]),
        ("sex", words("F", "M"), int, ["'sex'", "'M'", "only at 'north'"]),
        ("sex", int, words(1, 2), ["'sex'", "'2' only at 'south'"]),
        ("x", float, lambda x: 24 * x, ["'x' mostly runs", "at 'south'"]),
        ("x", lambda x: 36 + x / 10, lambda x: 96.8 + 0.18 * x, ["'x' mostly runs"]),
        ("x", lambda x: 50 + x, lambda x: 2.2 * (50 + x), ["'x' mostly runs"]),
        ("x", float, lambda x: -999 if x > 33 else x, ["-999"]),
        ("x", float, lambda x: None, ["'x' has no values at 'south'"]),
    ],
)
def test_values_or_a_scale_at_one_site_only(column, north, south, expected, load, sites):
    dataset = load(clients=sites(column, ("csv", north), ("csv", south)), label="y", person="id")
    assert any(all(text in each for text in expected) for each in dataset.warnings)


def test_arrays_on_two_scales(load, sites):
    clients = sites("x", ("npz", float), ("npz", lambda x: x / 255))
    assert any("Feature 0 (from 0) mostly runs" in each for each in load(clients=clients).warnings)


@pytest.mark.parametrize("seed", range(5))
def test_sites_drawn_from_one_population_raise_no_alarm(seed, load, save):
    draw = np.random.default_rng(seed)
    table = {
        "site": draw.choice(5, 600, p=[0.05, 0.1, 0.15, 0.3, 0.4]),
        "normal": draw.normal(size=600),
        "skewed": draw.lognormal(sigma=1.5, size=600),
        "count": draw.poisson(1, 600),
        "ward": [f"w{each}" for each in draw.geometric(0.3, 600)],
        "y": draw.random(600) < 0.1,
    }
    path = save([list(table), *map(list, zip(*table.values(), strict=True))])
    assert load(path, label="y", owner="site").warnings == ()
