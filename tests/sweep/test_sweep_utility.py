"""A real sweep over three sites' tables, from the command to each of its files."""

import csv
import json

import numpy as np
import pytest
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import fedpriv
from fedpriv.cli import app
from fedpriv.report.sweep import charts
from fedpriv.report.sweep.recommendation.decision import Recommendation
from fedpriv.report.sweep.results import load_sweep
from fedpriv.report.sweep.spread import over_seeds_and_records

SITES = ("north", "=south", "east")


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A regression, so that nothing can lean on an accuracy."""
    folder, random = tmp_path_factory.mktemp("sites"), np.random.default_rng(0)
    for number in range(len(SITES)):
        x = random.normal(size=(200, 2))
        y = x @ [2, -1] + random.normal(size=200)
        lines = [f"{a},{b},{'fm'[at % 2]},{y[at]}" for at, (a, b) in enumerate(x)]
        (folder / f"{number}.csv").write_text("\n".join(["a,b,sex,y", *lines]))
    files = {name: f"{number}.csv" for number, name in enumerate(SITES)}
    variants = {"dp": {"privacy.dp_sgd.noise_multiplier": 4}}
    variants["summed"] = {"privacy.secure_aggregation": True}
    scenario = {
        "rounds": 2,
        "data": {"clients": files, "label": "y", "task": "regression"},
        "model": {"name": "linear"},
        "training": {"learning_rate": 0.2, "steps": 4},
        "privacy": {"accountant": "rdp"},
        "evaluation": {"alone": True, "groups": ["sex"]},
        "limits": {"epsilon": {"record": 3}},
        "sweep": {"variants": variants, "require": "recommendation"},
    }
    source, out = folder / "study.yaml", folder / "out"
    source.write_text(json.dumps(scenario))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(charts.charts, "draw", lambda *_, **__: "<svg/>")
        words = ["sweep", str(source), "--out", str(out), "--workers", "1", "--json"]
        yield source, out, CliRunner().invoke(app, words, env={"COLUMNS": "200"})


def test_the_decision_is_the_same_everywhere_and_sets_the_exit_status(study):
    _, out, done = study
    sweep = load_sweep(out)
    assert done.exit_code == 0 and not sweep.passed, done.output
    assert done.stdout == (out / "sweep.json").read_text(encoding="utf-8")
    stored = Recommendation.model_validate(json.loads(done.stdout)["recommendation"])
    assert stored == sweep.recommendation and (stored.setting, stored.metric) == ("dp", "r2")
    assert [row["recommended"] for row in rows(out / "summary.csv")] == ["true", "false"]
    for shown in (done.stderr, (out / "report.html").read_text(encoding="utf-8")):
        assert all(text in shown for text in ("Recommended: dp", "R²", "=south", "sex: f"))
        assert "Accuracy loss" not in shown


def test_sites_train_alone_once_and_the_tables_equal_a_run_made_alone(study, run):
    source, out, _ = study
    saved = [fedpriv.load_results(path.parent) for path in out.rglob("model.safetensors")]
    assert len(saved) == 3 and sum(each.utility.gain is not None for each in saved) == 1
    whole = run(source, overrides={"privacy.dp_sgd.noise_multiplier": 4}).utility
    site, group = whole.sites[1], whole.groups[0]
    expected = {
        "utility": whole.value,
        "utility_low": whole.interval[0],
        "utility_baseline": whole.baseline,
        "gain": whole.gain.value,
        "sites.=south.utility_high": site.interval[1],
        "sites.=south.alone": site.alone,
        "sites.=south.alone_on_all": site.alone_on_all,
        "sites.=south.gain_low": site.gain.interval[0],
        f"groups.sex.{group.name}.utility": group.value,
    }
    first, summed = rows(out / "sweep.csv")
    expected["utility_cost"] = float(summed["utility"]) - whole.value
    events = EventAccumulator(str(out / "tensorboard" / first["run"])).Reload()
    for name, value in expected.items():
        found = [first[name], rows(out / "summary.csv")[0][name]]
        found.append(events.Scalars(f"final/{name}")[0].value)
        assert list(map(float, found)) == pytest.approx([value] * 3, abs=1e-4), name


def test_a_standalone_setting_serves_as_staying_alone(study, tmp_path):
    source, out, _ = study
    changes = {"evaluation.alone": False, "sweep.variants.summed": None}
    changes["sweep.variants.apart"] = {"strategy": {"name": "standalone"}}
    decision = fedpriv.sweep(source, overrides=changes, out=tmp_path, workers=1).recommendation
    assert decision.settings[1].obstacles[0] == "shares_nothing"
    assert decision.gain == load_sweep(out).recommendation.gain


def test_the_interval_covers_the_truth_whether_records_or_seeds_vary_most():
    random = np.random.default_rng(0)
    for records, seeds in ((0.02, 0.002), (0.01, 0.02), (0.002, 0.02)):
        values = random.normal(0, records, (400, 1)) + random.normal(0, seeds, (400, 3))
        half = 1.96 * records
        found = [over_seeds_and_records([(v, (v - half, v + half)) for v in row]) for row in values]
        # Three standard errors below 95%.
        assert np.mean([each.low < 0 < each.high for each in found]) > 0.91
    exact = over_seeds_and_records([(v, (v, v)) for v in (1.0, 2.0, 4.0)])
    assert exact.interval == pytest.approx(stats.t.interval(0.95, 2, 7 / 3, stats.sem([1, 2, 4])))
