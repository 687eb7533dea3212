import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from sklearn.metrics import roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedpriv
from fedpriv.errors import InputError
from fedpriv.experiments import from_scenario
from fedpriv.federation.server import Server
from fedpriv.report.run.html import write_report
from fedpriv.report.run.terminal import print_results
from fedpriv.utility.comparison import REPLICATES, difference, mean_difference

SITES = {"north": 700, "<i>south": 500, "tiny": 30}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("utility")


@pytest.fixture(scope="module")
def scenario(home):
    """A rare outcome that rises with `marker` at one site, and falls with it at the next."""
    random, files = np.random.default_rng(0), {}
    for number, (site, size) in enumerate(SITES.items()):
        table = pd.DataFrame(random.normal(size=(size, 2)).round(3), columns=["age", "marker"])
        risk = table.age + 2 * (-1) ** number * table.marker + random.normal(size=size)
        table["sick"] = (risk > 2.7).astype(int)
        table["ward"] = random.choice(["<b>east", "west"], size=size)
        table["patient"] = [f"p{number}-{row // 2}" for row in range(size)]
        files[site] = str(home / f"{number}.csv")
        table.to_csv(files[site], index=False)
    return {
        "rounds": 3,
        "data": {"clients": files, "label": "sick", "person": "patient", "test_fraction": 0.4},
        "model": {"name": "logistic"},
        "training": {"learning_rate": 0.3, "batch_size": 100},
    }


@pytest.fixture(scope="module")
def joined(scenario, home):
    sections = {
        "evaluation": {"alone": True, "groups": ["ward"]},
        "limits": {"min_utility": 0.5, "min_accuracy": 0.5},
    }
    return fedpriv.simulate(scenario | sections, out=home / "joined", workers=1)


def test_sites_and_groups_agree_with_scikit_learn_on_the_saved_model(joined):
    saved = fedpriv.load_scenario(joined.folder / "scenario.yaml")
    weights = saved.model.model_copy(update={"weights": str(joined.folder / "model.safetensors")})
    experiment = from_scenario.prepare(saved.model_copy(update={"model": weights})).experiment
    table = pd.concat(
        [
            pd.read_csv(saved.data.clients[site]).assign(site=site)
            for site in joined.data.client_names
        ]
    ).iloc[experiment.dataset.test_rows]
    assert (table.sick == experiment.test.y).all()
    table["score"] = np.diff(experiment.network.logits(experiment.test.x).numpy())[:, 0]
    utility = joined.utility

    def expected(part):
        return len(part), pytest.approx(roc_auc_score(part.sick, part.score))

    assert (utility.metric, utility.baseline, utility.resampled) == ("auc", 0.5, "persons")
    assert (joined.data.test_records, utility.value) == expected(table)
    assert joined.accuracy == np.mean((table.score > 0) == table.sick) == joined.rounds[-1].accuracy
    assert joined.rounds[-1].utility == pytest.approx(utility.value) == joined.auc
    sites = {site.name: site for site in utility.sites}
    tiny = sites.pop("tiny")
    assert (tiny.value, tiny.interval, tiny.alone, tiny.gain) == (None,) * 4 and tiny.reason
    assert tiny.alone_on_all is not None
    for name, site in sites.items():
        assert (site.records, site.value) == expected(table[table.site == name])
    assert {(g.column, g.name): (g.records, g.value) for g in utility.groups} == {
        ("ward", name): expected(part) for name, part in table.groupby("ward")
    }


def test_sites_that_disagree_are_better_alone_on_their_own_patients_only(joined):
    south = next(site for site in joined.utility.sites if site.name == "<i>south")
    assert south.alone > 0.85 and south.gain.interval[1] < 0 < south.gain_on_all.value
    assert south.gain.value == pytest.approx(south.value - south.alone)
    assert joined.utility.gain.interval[1] < 0


def test_alone_is_a_standalone_run_without_defences_and_changes_nothing_else(joined, scenario, run):
    noised = scenario | {"privacy": {"dp_sgd": {"clip_norm": 1.0, "noise_multiplier": 5.0}}}
    plain, compared = run(noised), run(noised | {"evaluation": {"alone": True}})
    assert (plain.weights_sha256, plain.privacy) == (compared.weights_sha256, compared.privacy)
    standalone = run(scenario | {"strategy": {"name": "standalone"}, "evaluation": {"alone": True}})
    expected = [site.value for site in standalone.utility.sites]
    assert [site.alone for site in compared.utility.sites] == expected
    on_all = np.mean([site.alone_on_all for site in compared.utility.sites])
    assert standalone.utility.value == pytest.approx(on_all) == standalone.rounds[-1].utility
    assert any("no joint model" in warning for warning in standalone.warnings)

    across = difference(plain, joined, alone=True)
    assert across.interval == pytest.approx(compared.utility.gain.interval, abs=1e-6)
    assert difference(plain, joined).value == plain.utility.value - joined.utility.value
    assert difference(plain, compared).is_tied and difference(plain, joined, site="tiny") is None
    assert mean_difference([(plain, joined), (plain, plain)], alone=True) is None


def test_runs_on_other_test_records_or_with_a_damaged_file_have_no_difference(
    joined, scenario, run, tmp_path
):
    other = run(scenario, overrides={"data.test_fraction": 0.3})
    assert difference(joined, other) is None
    copy = fedpriv.load_results(shutil.copytree(joined.folder, tmp_path / "copy"))
    assert difference(joined, copy).value == 0
    shutil.copy(other.folder / REPLICATES, copy.folder)
    assert difference(joined, copy) is None
    (copy.folder / REPLICATES).write_bytes(b"cut")
    assert difference(joined, copy) is None


def test_clients_without_test_records_of_their_own_are_judged_on_all(run, small):
    assert run(small()).utility.sites == []
    utility = run(small(evaluation={"alone": True})).utility
    assert [(s.value, s.alone, s.own_records) for s in utility.sites] == [
        (utility.value, s.alone_on_all, False) for s in utility.sites
    ]
    assert len({site.alone for site in utility.sites}) > 1


def shown(results):
    console = Console(file=io.StringIO(), width=200)
    print_results(results, console)
    return console.file.getvalue()


def test_the_terminal_the_report_and_tensorboard_show_it(joined):
    south = next(site for site in joined.utility.sites if site.name == "<i>south")
    page = (joined.folder / "report.html").read_text()
    for text in (page, shown(joined)):
        assert f"{south.value:.3f} ({south.interval[0]:.3f} to " in text
        assert "better alone" in text and "not measurable" in text and "west" in text
    assert "&lt;i&gt;south" in page and "<i>south" not in page and "<b>east" not in page
    shareable = write_report(joined.folder, shareable=True).read_text()
    assert f"{joined.utility.interval[0]:.3f}" in shareable
    assert not any(word in shareable for word in ("south", "north", "west", "By ward"))
    events = EventAccumulator(str(joined.folder / "tensorboard")).Reload()
    expected = {
        "auc": joined.utility.value,
        "accuracy": joined.accuracy,
        "utility/low": joined.utility.interval[0],
        "utility/baseline": 0.5,
        "utility/sites/<i>south/alone": south.alone,
        "utility/groups/ward/west/value": joined.utility.groups[-1].value,
    }
    assert {tag: events.Scalars(tag)[-1].value for tag in expected} == pytest.approx(expected)


def test_a_model_that_always_says_no_is_called_out_even_where_it_meets_a_limit(run, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=800), "y": (random.random(800) < 0.06) * 1})
    table.to_csv(tmp_path / "t.csv", index=False)
    scenario = {
        "data": {"path": str(tmp_path / "t.csv"), "label": "y"},
        "rounds": 3,
        "model": {"name": "logistic"},
        "training": {"learning_rate": 0.5},
        "evaluation": {"metric": "accuracy"},
        "limits": {"min_accuracy": 0.85, "min_utility": 0.85},
    }
    results = run(scenario, report=True)
    assert results.passed and results.utility.value == pytest.approx(results.utility.baseline)
    texts = [" ".join(results.warnings), shown(results), *(each.reason for each in results.limits)]
    texts.append(write_report(results.folder, shareable=True).read_text())
    for text in texts:
        assert "always gives the same answer" in text and "no better than the baseline" in text


def test_a_useful_model_draws_no_warning_and_the_limit_is_on_the_value(run, small):
    first = run(small())
    value, (low, _) = first.utility.value, first.utility.interval
    assert first.warnings == []
    for least, passed, reason in [
        (low - 0.01, True, "whole 95% interval"),
        (value, True, "reaches down to"),
        (value + 0.001, False, "does not reach"),
    ]:
        (limit,) = run(small(limits={"min_utility": least})).limits
        assert (limit.value, limit.passed, reason in limit.reason) == (value, passed, True)
    with pytest.raises(InputError, match="no model's accuracy can exceed 1"):
        run(small(limits={"min_utility": 80}))


def test_a_checkpoint_that_has_accuracy_alone_resumes_with_accuracy(
    scenario, run, tmp_path, monkeypatch
):
    train_round = Server._train_round

    def stop_at_the_third(server, grid, number):
        if number == 3:
            raise KeyboardInterrupt
        train_round(server, grid, number)

    with monkeypatch.context() as earlier, pytest.raises(KeyboardInterrupt):
        earlier.setenv("FEDPRIV_CHECKPOINT_SECONDS", "0")
        earlier.setattr(Server, "_train_round", stop_at_the_third)
        earlier.setattr(from_scenario.PreparedRun, "metric", "accuracy")
        earlier.setattr(
            "fedpriv.results.RoundResult.model_dump",
            lambda self: json.loads(self.model_dump_json(exclude={"metric", "utility"})),
        )
        run(scenario, out=tmp_path / "run")
    resumed = run(scenario, out=tmp_path / "run", resume=True)
    assert (resumed.utility.metric, resumed.utility.value) == ("accuracy", resumed.accuracy)
    assert [(r.metric, r.utility) for r in resumed.rounds] == [
        ("accuracy", r.accuracy) for r in resumed.rounds
    ]
