import pytest

from fedpriv.errors import InputError
from fedpriv.experiments.sweep.expansion import expand
from fedpriv.scenario import bundled_scenarios, load_scenario

BASE = {
    "data": {"name": "mnist-5k"},
    "model": {"name": "logistic"},
    "privacy": {"dp_sgd": {"noise_multiplier": 1}},
}


def runs_of(**sweep):
    return expand(load_scenario(BASE | {"sweep": sweep}))


def test_every_variant_meets_every_point_and_seed():
    runs = runs_of(
        seeds=[3, 4],
        grid={"rounds": [1, 2]},
        variants={
            "none": {"privacy": None},
            "dp": {"grid": {"privacy.dp_sgd.target_epsilon": [1, 8]}},
        },
    )
    seen = [
        (
            r.scenario.privacy.dp_sgd and r.scenario.privacy.dp_sgd.target_epsilon,
            r.scenario.rounds,
            r.scenario.seed,
        )
        for r in runs
    ]
    assert len(seen) == len({run.entry.folder for run in runs}) == 12
    assert set(seen) == {(e, r, s) for e in (None, 1, 8) for r in (1, 2) for s in (3, 4)}
    assert runs[0].entry.settings == {"rounds": 1, "privacy.dp_sgd.target_epsilon": None}
    assert all(run.scenario.sweep is None for run in runs)


def test_no_variant_name_leaves_the_folder_or_collides():
    folders = [
        run.entry.folder for run in runs_of(variants={"../a": {}, "a": {}, "A": {}, "é": {}})
    ]
    assert len({folder.lower() for folder in folders}) == 4
    assert not any("/" in folder or folder.startswith(".") for folder in folders)


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"seeds": [1, 1]}, "sweep.seeds: a value is repeated"),
        ({"seeds": []}, "sweep.seeds: the list is empty"),
        ({"grid": {"rounds": [1, 1.0]}}, "sweep.grid.rounds: a value is repeated"),
        ({"grid": {"round": [1]}}, "round: unknown key. Did you mean 'rounds'"),
        ({"grid": {"rounds": [1, -1]}}, r"\[rounds=-1\]: rounds: -1 is out of range"),
        ({"grid": {"seed": [1, 2]}}, "Use sweep.seeds"),
        ({"variants": {"a": {"sweep.seeds": [1]}}}, "cannot set"),
        ({"variants": {"a": {"grid": {"rounds": 3}}}}, "sweep.variants.a.grid: this is not a grid"),
        ({"grid": {f"key{n}": list(range(100)) for n in range(50)}}, "limit of 2,000"),
    ],
)
def test_a_bad_sweep_is_refused(sweep, message):
    with pytest.raises(InputError, match=message):
        runs_of(**sweep)


def test_a_scenario_without_a_sweep_is_refused():
    with pytest.raises(InputError, match="fedpriv simulate"):
        expand(load_scenario(BASE))


@pytest.mark.parametrize("name", bundled_scenarios())
def test_every_bundled_scenario_and_sweep_loads(name):
    scenario = load_scenario(name)
    assert scenario.name == name
    assert scenario.sweep is None or expand(scenario)
