"""Attacking a recording gives exactly what the direct run gives."""

import pytest

from fedpriv.usercode import installed, load_plugin

SIGNS = """
    def signs():
        return lambda update: update.sign() * 0.01
    """
LOCAL = """
    from fedpriv.mechanisms import Defence

    class Local(Defence):
        def local_layers(self, model):
            return [[name for name, each in model.named_modules() if hasattr(each, "weight")][-1]]
    """
SETTINGS = {
    "plain": {},
    "secure aggregation": {
        "privacy": {"secure_aggregation": True},
        "strategy": {"fraction": 0.5},
    },
    "DP-SGD": {"privacy": {"dp_sgd": {"noise_multiplier": 1.0}}},
    "noise at the server": {
        "privacy": {"client_dp": {"noise_multiplier": 0.5}},
        "strategy": {"name": "fedadam"},
    },
    "dssgd": {
        "strategy": {"name": "dssgd", "schedule": "async", "download_fraction": 0.5},
        "privacy": {"selective": {"upload_fraction": 0.3}},
    },
    "transform": {},
    "local layers": {},
    "standalone": {"strategy": {"name": "standalone"}, "evaluation": {"alone": True}},
}
ACTIVE = {"gan", "property", "audit", "secrets"}
FOR_TEXT = {"gradients", "span"}
OPTIONS = {"attribute": {"column": 0}, "gradient_leakage": {"rounds": 1}}
IN_MAKE_TEST = ("plain",)


def passive_attacks():
    """Every method of every bundled attack that only watches, for each of its observers."""
    for name in sorted(installed("fedpriv.attacks").keys() - ACTIVE):
        kind = load_plugin("fedpriv.attacks", name, name)
        cheap = {"iterations": 2}
        options = {key: value for key, value in cheap.items() if key in kind.Options.model_fields}
        for method, observers in (kind.methods or {None: kind.observers}).items():
            for observer in () if method in FOR_TEXT else observers:
                few = {"references": 4} if method in ("shadow", "lira", "rmia") else {}
                place = {"name": name, "method": method, "observer": observer, "victim": 1}
                yield {
                    "id": f"{name}-{method}-{observer}",
                    **place,
                    **options,
                    **few,
                    **OPTIONS.get(name, {}),
                }


def files_of(results):
    names = [name for attack in results.attacks for name in attack.files.values()]
    names += ["model.safetensors", "replicates.safetensors"]
    return {name: (results.folder / name).read_bytes() for name in names}


@pytest.mark.parametrize(
    "setting",
    [
        pytest.param(name, marks=() if name in IN_MAKE_TEST else pytest.mark.statistical)
        for name in SETTINGS
    ],
)
def test_every_passive_attack_scores_as_in_the_direct_run(
    run, attack, blobs, code, trained, setting
):
    scenario = {
        "rounds": 2,
        "data": {"path": blobs(records=1200, owners=12)},
        "partition": {"kind": "by_owner", "clients": 4, "records_per_client": 30},
        "model": {"name": "mlp", "hidden": [4]},
        "training": {"learning_rate": 0.1, "batch_size": 30},
        **SETTINGS[setting],
    }
    if setting == "transform":
        scenario["privacy"] = {"transform": {"factory": code("signs", SIGNS)}}
    if setting == "local layers":
        scenario["privacy"] = {"defence": {"factory": code("Local", LOCAL)}}
    attacks = list(passive_attacks())
    if setting == "standalone":
        attacks = [each for each in attacks if each["name"] in ("membership", "attribute")]
        attacks = [each for each in attacks if each["observer"] == "public"]
    recorded = run(scenario, record=True)
    direct = run(scenario | {"attacks": attacks})
    trained.clear()
    later = attack(recorded, attacks)
    assert "training" not in trained
    assert len(later.attacks) >= len(attacks) and any(each.score for each in later.attacks)
    apart = {"timing", "warnings"}
    assert later.model_dump(exclude=apart) == direct.model_dump(exclude=apart)
    assert [each for each in later.warnings if "train again" not in each] == direct.warnings
    assert files_of(later) == files_of(direct)
