import csv

import pytest
from sklearn.metrics import roc_auc_score

from fedpriv.errors import InputError

ATTACK = {"name": "participation"}


@pytest.mark.parametrize(
    ("observer", "keys"),
    [
        ("server", {}),
        ("server", {"privacy": {"secure_aggregation": True}}),
        ("server", {"privacy": {"selective": {"upload_fraction": 0.1}}}),
        ("server", {"training": {"optimizer": "adam", "learning_rate": 0.01, "epochs": 3}}),
        ("participant", {}),
        ("participant", {"strategy": {"name": "dssgd"}}),
        ("public", {}),
    ],
)
def test_owners_with_a_style_of_their_own_are_found(run, federation, observer, keys):
    (result,) = run(federation({**ATTACK, "observer": observer}, **keys)).attacks
    assert (result.level, result.verdict, result.victim) == ("participant", "leaks", None)
    assert result.score > 0.85
    assert result.metrics["auc_class_mix_only"] < 0.7
    assert result.metrics["participants"] == (23 if observer == "participant" else 24)


def test_the_score_follows_from_the_saved_file(run, federation):
    results = run(federation({**ATTACK, "observer": "public"}, style=0.3))
    (result,) = results.attacks
    with (results.folder / result.files["scores"]).open() as file:
        rows = list(csv.DictReader(file))
    assert len({row["owner"] for row in rows}) == len(rows) == 48
    took_part = {row["owner"] for row in rows if row["member"] == "1"}
    assert took_part == set(results.data.client_names)
    expected = roc_auc_score([int(r["member"]) for r in rows], [float(r["score"]) for r in rows])
    assert 0.5 < expected < 1
    assert result.score == pytest.approx(expected)


def test_noise_at_the_server_protects_from_the_public_but_not_from_the_server(run, federation):
    public, server = run(
        federation(
            {**ATTACK, "observer": "public", "id": "public"},
            ATTACK,
            privacy={"client_dp": {"noise_multiplier": 20.0}},
            owners=200,
            clients=100,
        )
    ).attacks
    assert public.verdict != "leaks"
    assert public.bound < 0.55
    assert (server.verdict, server.bound) == ("leaks", None)


def test_it_leaves_owners_out_unless_the_scenario_fixes_the_clients(run, federation):
    (result,) = run(federation(ATTACK, partition={"kind": "by_owner"})).attacks
    assert result.metrics["participants"] == result.metrics["non_participants"] == 24
    with pytest.raises(InputError, match=r"attacks\.0.*2 are missing.*partition\.clients"):
        run(federation(ATTACK, clients=48))


def test_owners_too_small_to_be_clients_are_no_outsiders(run, federation):
    partition = {"kind": "by_owner", "clients": 8, "records_per_client": 40}
    scenario = federation(ATTACK, sizes=(10, 90), partition=partition)
    (result,) = run(scenario).attacks
    assert 2 <= result.metrics["non_participants"] < 25
