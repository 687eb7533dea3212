import base64
import io
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from fedpriv.errors import InputError
from fedpriv.report.run.html import write_report

NASTY = "<script>alert(1)</script>"


def page(results, **options):
    return write_report(results.folder, **options).read_text(encoding="utf-8")


def embedded(html, kind):
    return [
        base64.b64decode(each) for each in re.findall(f'src="data:image/{kind}[^,]*,([^"]+)', html)
    ]


@pytest.fixture(scope="module")
def full(saved_run):
    results = saved_run(secret=NASTY, name=NASTY)
    return results, page(results)


def test_findings_come_first_and_nothing_is_called_safe(full):
    html = full[1]
    assert re.findall("<h2>(.*?)</h2>", html) == [
        "Findings",
        "Threat model",
        "Guarantees",
        "Evidence",
        "What was not tested",
        "How to repeat it",
    ]
    assert re.search(r"found a leak about a class \(\w+\) and single records \(\w+\)\.", html)
    assert "No attack looked for a leak about participants." in html
    assert "shows training records" in html and "Collusion" in html
    assert not re.search(r"\bsafe", html.lower())


def test_it_is_self_contained_and_names_stay_text(full):
    html = full[1]
    assert all(
        target.startswith(("data:", "#")) for target in re.findall('(?:src|href)="([^"]*)', html)
    )
    assert "<script" not in html and "&lt;script&gt;alert(1)" in html


def test_reconstructions_stand_beside_real_images_pixel_for_pixel(full):
    results, html = full
    images = [np.array(Image.open(io.BytesIO(each))) for each in embedded(html, "png")]
    for shown, name in ((images[0], "reconstructions"), (images[12], "originals")):
        assert np.abs(shown / 255 - np.load(results.folder / f"{name}.npy")[0, 0]).max() < 0.003


def test_figures_are_well_formed_svg_that_can_be_saved(full):
    html = full[1]
    names = re.findall('download="(.*?)"', html)
    texts = [" ".join(ElementTree.fromstring(svg).itertext()) for svg in embedded(html, "svg")]
    figures = dict(zip(names, texts, strict=True))
    assert list(figures) == [
        "membership-loss-roc.svg",
        "audit-scale.svg",
        "accuracy.svg",
        "epsilon.svg",
    ]
    assert all(text in figures["membership-loss-roc.svg"] for text in ("Proved bound", "0.1%"))
    scale = ("Best ordinary attack", "lower bound", "2.30", "estimate", "4.10", "Proved")
    assert all(text in figures["audit-scale.svg"] for text in scale)


def test_the_shareable_report_holds_aggregates_only_and_leaves_the_full_one(saved_run):
    results = saved_run(secret="Zanzibar")
    whole, shared = page(results), page(results, shareable=True)
    for private in (
        "Zanzibar",
        "7654321",
        "<td>731<",
        "987654",
        "image/png",
        "ab" * 32,
        "cd" * 32,
        "/data/",
    ):
        assert private in whole
        assert private not in shared
    assert "0.660" in shared and "membership-loss-roc.svg" in shared
    assert "1 warning" in shared and "1 caveat" in shared
    assert (results.folder / "report.html").read_text(encoding="utf-8") == whole


def test_a_moved_folder_gives_the_same_report(full, tmp_path):
    moved = shutil.copytree(full[0].folder, tmp_path / "moved")
    assert write_report(moved).read_text(encoding="utf-8") == full[1]


def test_it_says_what_changes_when_a_class_is_a_person(saved_run, made_up_attack, full):
    gan = made_up_attack("gan", "class", "leaks", "accepted", 0.9, (0.8, 0.95), 0.1)
    html = page(saved_run(class_is_person=True, attacks=[gan]))
    assert "a leak about a person" in html and "Each class here is one person" in html
    assert "Each class here is one person" not in full[1]


def test_its_size_does_not_follow_the_clients_or_the_rounds(saved_run):
    rounds = [{"round": at + 1, "accuracy": 0.5, "loss": None} for at in range(5000)]
    html = page(saved_run(clients=10_000, rounds=rounds, evidence=False))
    assert len(html) < 50_000 and "20 of 10,000 clients" in html


def test_lost_damaged_and_outside_files_are_left_out(saved_run, made_up_attack, tmp_path):
    np.save(tmp_path / "outside.npy", np.zeros((1, 1, 4, 4)))
    files = {
        "originals": str(tmp_path / "outside.npy"),
        "scores": "scores.csv",
        "reconstructions": "reconstructions.npy",
        "control": "gone.npy",
    }
    results = saved_run(
        attacks=[made_up_attack("gan", "class", "leaks", "accepted", 1, (0.8, 1), 0, files=files)]
    )
    (results.folder / "scores.csv").write_text("member,score\n1\n")
    (results.folder / "reconstructions.npy").write_bytes(b"\x93NUMPY")
    html = page(results)
    assert not embedded(html, "png") and "roc.svg" not in html
    assert re.search("Missing from the folder.*gone.npy", html)


def test_a_folder_without_results_is_bad_input(tmp_path):
    with pytest.raises(InputError, match=r"results\.json"):
        write_report(tmp_path)


def test_a_refuted_claim_opens_the_report_and_qualifies_its_headline(
    saved_run, made_up_attack, full
):
    audit = made_up_attack(
        "audit", "record", "leaks", "epsilon_lower", 9.0, (9, 9), 0, bound=5.0, refuted=True
    )
    html = page(saved_run(attacks=[audit]), shareable=True)
    assert html.index("REFUTED: audit") < html.index("But a measurement contradicts")
    assert "stays within the proof" not in html and "contradicts" not in full[1]
