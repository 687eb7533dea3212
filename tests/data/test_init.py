import numpy as np
import pytest
from lifelines.datasets import load_gbsg2
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_diabetes
from typer.testing import CliRunner

import fedpriv
from fedpriv.cli import app
from fedpriv.scenario import load_scenario


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["init", *map(str, arguments)])


def test_a_table_gets_a_scenario_that_runs_and_is_never_overwritten(init, save, patients, run):
    header, *records = patients(400)
    rows = [["Visit ID", "patient_id", "hospital", *header, "note"]]
    rows += [[at, at // 2, "ab"[at // 200], *row, "x"] for at, row in enumerate(records)]
    path = save(rows, "visits.csv")
    result = init(path)
    assert result.exit_code == 0, result.output
    assert "Guessed data.label: outcome" in result.stderr
    data = load_scenario("visits.yaml").data
    assert (data.owner, data.person, data.drop) == ("hospital", "patient_id", ["Visit ID"])
    assert [attack.name for attack in load_scenario("visits.yaml").attacks] == ["standard"]
    results = run("visits.yaml", overrides=["rounds=1", "attacks=[{name: membership}]"])
    assert [attack.name for attack in results.attacks] == ["membership"]
    assert [client.epsilon for client in results.privacy.clients] == pytest.approx([3, 3], abs=0.1)

    written = path.with_suffix(".yaml")
    written.write_text("mine")
    assert init(path).exit_code == 2 and written.read_text() == "mine"


def test_a_folder_of_tables_with_odd_names_becomes_sites(init, save, patients, tmp_path):
    label = 'out: "come" #{{ 1 }}'
    for seed, name in enumerate(["no", "St. Mary's #2", "1e3"]):
        header, *records = patients(200, seed)
        save([["a\x1b[0m\nb", *header[1:3], label], *records], f"my sites/{name}.csv")
    result = init("my sites", "--label", label, "--set", "data.drop=[town]", "--out", "new/s.yaml")
    assert result.exit_code == 0, result.output
    data = load_scenario("new/s.yaml").data
    assert list(data.clients) == ["1e3", "no", "St. Mary's #2"]
    assert data.clients["no"] == str(tmp_path.resolve() / "my sites/no.csv")
    assert (data.label, data.drop) == (label, ["town"])


def test_a_table_with_no_header_gets_names(init, save, patients):
    assert init(save(patients(400)[1:])).exit_code == 0
    data = load_scenario("table.yaml").data
    assert data.label == data.header[-1] and len(data.header) == 4


def test_large_images_are_shrunk(init, tmp_path):
    draw = np.random.default_rng(0)
    for at in range(200):
        (folder := tmp_path / "scans" / "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw.integers(0, 256, (40, 80), dtype=np.uint8)).save(folder / f"{at}.pgm")
    assert init("scans").exit_code == 0
    assert load_scenario("scans.yaml").data.image_size == [32, 64]


@pytest.mark.parametrize("arguments", [["nothing.csv"], ["table.csv", "--label", "nothing"]])
def test_bad_data_writes_nothing(arguments, init, save, patients, tmp_path):
    save(patients())
    result = init(*arguments)
    assert result.exit_code == 2 and "nothing" in result.stderr
    assert not list(tmp_path.glob("*.yaml"))


def test_the_classes_and_the_sites_differences_are_shown(init, save, patients):
    save(patients(100), "sites/north.data")
    header, *records = patients(100, seed=1)
    south = [[*row[:3], row[3].replace("ill", "sick")] for row in records]
    save([header, *south], "sites/south.txt")
    for name in ("sites/README.txt", "sites/sites.names", "sites/costs/tests.cost"):
        save("Two sites, described\nin, words\n" * 3, name)
    result = init("sites")
    assert list(load_scenario("sites.yaml").data.clients) == ["north", "south"]
    assert "200 records in 3 classes: 'ill', 'sick', 'well'" in result.stdout
    assert "'sick' only at 'south'" in result.stderr


@pytest.mark.parametrize("label", ["outcome", "recovered"])
def test_a_gap_in_the_label_does_not_change_the_guess(label, init, save, patients):
    header, *records = patients(200)
    records[7][3] = ""
    rows = [["pump", *header[:3], label], *([at % 3, *row] for at, row in enumerate(records))]
    result = init(save(rows))
    data = load_scenario("table.yaml").data
    assert (data.label, data.drop_unlabelled) == (label, True) and "199 records" in result.stdout


def test_several_labels_and_an_event_choose_the_task(init, save, patients):
    header, *records = patients(300)
    rows = [[*header, "a", "b"], *([*row, at % 2, at % 3 // 2] for at, row in enumerate(records))]
    path = save(
        [[cell.lstrip("-") if isinstance(cell, str) else cell for cell in row] for row in rows]
    )
    assert init(path, "--label", "a", "--label", "b", "--out", "m.yaml").exit_code == 0
    data = load_scenario("m.yaml").data
    assert (data.task, data.label) == ("multilabel", ["a", "b"])
    assert init(path, "--label", "dose", "--event", "b", "--out", "s.yaml").exit_code == 0
    data = load_scenario("s.yaml").data
    assert (data.task, data.label, data.event) == ("survival", "dose", "b")


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("--task regression --label age --label dose", "Give one"),
        ("--task regression --event outcome", "Remove one"),
        ("--task multilabel", "--label of its own"),
        ("--task survival", "with --event"),
        ("--task regresion", "regression"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, remedy, init, save, patients):
    result = init(save(patients()), *arguments.split())
    assert result.exit_code == 2 and remedy in result.stderr


def test_a_flower_app_is_sent_to_the_audit(init, save):
    project = save("[tool.flwr.app]\npublisher = 'me'\n", "app/pyproject.toml")
    for path in (project, project.parent):
        result = init(path)
        assert result.exit_code == 2 and "fedpriv audit" in result.stderr


def test_a_sweep_compares_defences_against_three_observers(init, save, patients):
    header, *records = patients(200)
    save([["MRN", *header], *([at // 2, *row] for at, row in enumerate(records))])
    result = init("table.csv", "--sweep")
    assert "fedpriv sweep table-sweep.yaml" in result.stdout
    scenario = load_scenario("table-sweep.yaml")
    assert {attack.observer for attack in scenario.attacks} == {"server", "participant", "public"}
    assert scenario.limits.epsilon == {"person": 3} and scenario.privacy.dp_sgd.unit == "person"
    assert scenario.sweep.subject == "patient" and len(scenario.sweep.variants) == 5


@pytest.mark.statistical
def test_the_sweep_ends_in_a_recommendation_that_meets_its_limit(init):
    load_breast_cancer(as_frame=True).frame.to_csv("tumours.csv", index=False)
    assert init("tumours.csv", "--sweep").exit_code == 0
    swept = fedpriv.sweep("tumours-sweep.yaml", overrides=["sweep.seeds=[0]"], workers=1)
    assert swept.recommendation.setting in ("DP at ε = 3", "DP at ε = 1")


@pytest.mark.statistical
@pytest.mark.parametrize("defence", [[], ["privacy.dp_sgd=null"]])
@pytest.mark.parametrize("task", ["regression", "survival"])
def test_the_starter_beats_the_baseline(task, defence, init, run):
    if task == "regression":
        frame = load_diabetes(as_frame=True).frame
        # Columns that move together make squared errors diverge at a classifier's rate.
        frame = frame.assign(**{f"bmi_{at}": frame.bmi + frame.s5 / at for at in range(1, 20)})
    else:
        frame = load_gbsg2()
    frame.to_csv("t.csv", index=False)
    assert init("t.csv").exit_code == 0 and load_scenario("t.yaml").data.task == task
    utility = run("t.yaml", overrides=["attacks=[]", *defence]).utility
    assert utility.interval[0] > utility.baseline
