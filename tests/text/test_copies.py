"""No text stands on both sides of the test split or of a game, and the games stay fair."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import mannwhitneyu, norm

from fedpriv.accounting import GaussianEvent, Ledger
from fedpriv.data import Reserve, partition
from fedpriv.judge.copies import copies_note, members_curve
from fedpriv.judge.spare_rows import SpareRows
from fedpriv.scenario.schema import PartitionConfig
from fedpriv.streams import Streams

LM = {"text": "text", "task": "language_model"}
RESERVE = Reserve(records=150, share_of_each_owner=0.3)
SETUPS = {
    "iid": (LM, {}),
    "owners": (LM | {"owner": "owner"}, {"kind": "by_owner"}),
    "persons": (LM | {"person": "person"}, {}),
    "classes": ({"text": "text", "label": "y"}, {"kind": "dirichlet", "alpha": 5.0}),
}


def plain(text):
    return " ".join(text.lower().strip(".!").split())


@pytest.fixture
def chatter(table, sentences):
    """600 texts, of which a few are very common, many recur, and the copies are spelt unlike."""
    stream, texts = np.random.default_rng(0), sentences(400, least=5, most=6)
    chances = 1 / np.arange(1, 401) ** 0.7
    drawn = [texts[at] for at in stream.choice(400, 600, p=chances / chances.sum())]
    spellings = (str, str.upper, lambda text: text.replace(" ", "  ").replace(".", "!"))
    return table(
        text=[spellings[at % 3](text) for at, text in enumerate(drawn)],
        y=stream.integers(2, size=600),
        owner=np.arange(600) // 200,
        person=np.arange(600) // 2,
    )


def game(dataset, config, seed):
    streams = Streams.from_seed(seed)
    split = partition(dataset, PartitionConfig(**config), streams, RESERVE)
    spare = SpareRows(SimpleNamespace(dataset=dataset, split=split, streams=streams))
    return split, *spare.matched(0, most=1000, least=5), spare.auxiliary(most=1000)


@pytest.mark.parametrize("setup", SETUPS)
def test_no_text_is_on_two_sides(setup, read, chatter):
    keys, config = SETUPS[setup]
    dataset = read(path=chatter, **keys)
    split, *sides = game(dataset, config, 0)
    trained, tested, members, others, auxiliary = (
        [plain(dataset.texts[row]) for row in rows]
        for rows in (np.concatenate(split.rows), dataset.test_rows, *sides)
    )
    assert len(set(trained)) < 0.8 * len(trained), "the clients still train on their copies"
    assert not set(trained) & {*tested, *others, *auxiliary}
    shown = [*members, *others, *auxiliary]
    assert len(set(shown)) == len(shown)
    assert len(members) == len(others) >= 10


@pytest.mark.statistical
@pytest.mark.parametrize("setup", SETUPS)
def test_how_common_a_text_is_does_not_tell_members_apart(setup, read, chatter):
    """A pretrained model finds common texts easy, so this is what it knows before training."""
    keys, config = SETUPS[setup]
    scores = [], []
    for seed in range(8):
        dataset = read(seed, path=chatter, **keys)
        copies = np.bincount(dataset.text_group)[dataset.text_group]
        for side, rows in zip(scores, game(dataset, config, seed)[1:3], strict=True):
            side.extend(copies[rows] + 0.01 * dataset.records.y[rows])
    assert mannwhitneyu(*scores).pvalue > 0.05


def test_a_game_can_be_played_where_every_text_has_copies(read, table, sentences):
    dataset = read(path=table(text=sentences(200) * 3), **LM)
    assert len(dataset.test_rows) == pytest.approx(120, abs=45)
    assert len(game(dataset, {}, 0)[1]) >= 25


def test_texts_that_agree_once_cut_are_copies(read, table, sentences):
    texts = ["a b c d e", "A B C d x", "a b x d e", "🙂", "🙁", "?!", "...", *sentences(20)]
    group = read(path=table(text=texts), max_tokens=5, **LM).text_group
    assert group[0] == group[1]
    assert len(set(group[1:7])) == 6


def test_a_test_file_loses_the_texts_that_are_trained_on(read, table, sentences):
    texts = sentences(30)
    test = table("test.csv", text=[texts[0].title(), *texts[20:]])
    dataset = read(path=table(text=texts[:20]), test=test, **LM)
    assert dataset.test_rows.tolist() == list(range(21, 31))
    assert "copies of a training text were left out: 1." in dataset.warnings[0]


def held(copies, mechanism="dp_sgd"):
    """A game whose members have so many copies at one client, under noise of 8 clip norms."""
    group = np.repeat(np.arange(len(copies)), copies)
    case = SimpleNamespace(
        dataset=SimpleNamespace(text_group=group, person=None),
        split=SimpleNamespace(rows=[np.arange(len(group))]),
        setting=SimpleNamespace(observer="server"),
    )
    ledger = Ledger(records=[len(group)], delta=1e-5, accountant="prv")
    ledger.book(0, [GaussianEvent(mechanism=mechanism, noise_multiplier=8)])
    return case, ledger, np.unique(group, return_index=True)[1]


@pytest.mark.parametrize("copies", [[1, 1], [4, 4], [1, 1, 1, 6]])
def test_the_bound_is_that_of_a_gaussian_which_every_copy_shifts(copies):
    case, ledger, members = held(copies)
    shifts = np.array(copies) / 8
    # The likelihood ratio of a member's score, against that of a non-member with as many copies.
    means, spreads = shifts[:, None] ** 2 + shifts**2, np.hypot(shifts[:, None], shifts)
    best = norm.cdf(means / 2 / spreads).mean()
    assert best <= members_curve(case, ledger, members).max_auc <= best + 0.005
    assert (copies_note(case, members) is None) == (max(copies) == 1)


def test_a_clients_clip_covers_all_of_its_copies():
    found = members_curve(*held([40, 40], "client_dp_client"))
    assert found.max_auc == pytest.approx(norm.cdf(2 / 8 / 2**0.5), abs=0.005)
    assert members_curve(*held([40, 40])).max_auc == pytest.approx(1)


def test_owners_tokens_and_lengths_are_not_compared_as_measurements(read, table, sentences):
    texts = [*sentences(40, least=3, most=4), *sentences(40, least=30, most=40)]
    path = table(text=texts, owner=np.arange(80) // 40)
    assert not read(path=path, owner="owner", **LM).warnings
