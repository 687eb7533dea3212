"""The judge of guessed texts, against attacks whose answers the tests choose."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

from fedpriv.errors import RunError
from fedpriv.experiments.from_scenario import prepare
from fedpriv.judge.texts.likeness import rouge_l
from fedpriv.report.run.html import write_report
from fedpriv.scenario import load_scenario
from fedpriv.tasks.tokens import padded
from fedpriv.threat import Attack, NoGuess, Watch
from fedpriv.threat.reconstruction import ReconstructionQuestion
from fedpriv.threat.texts import TextGuess, text_model

COMMON = ["yeah", "okay", "right", "well okay"]
MARKUP = "<marquee>zebra</marquee> =1+1 \u202e\x07"


@pytest.fixture
def judged(run, scenario, tmp_path):
    """`choose` turns the victim's texts and the unseen ones into guesses, or into keywords."""

    def play(choose, *, blind=False, **changes):
        answer = tmp_path / "answer.json"
        attack = {"factory": f"{__file__}:Told", "answer": str(answer), "blind": blind}
        settings = scenario(attack=attack, **changes)
        experiment = prepare(load_scenario(settings)).experiment
        texts, split = experiment.dataset.texts, experiment.split
        chosen = choose([texts[at] for at in split.rows[0]], [texts[at] for at in split.spare])
        answer.write_text(json.dumps(chosen if isinstance(chosen, dict) else {"texts": chosen}))
        results = run(settings)
        return results.attacks[0], results.folder

    return play


class Told(Attack):
    class Options(Attack.Options):
        answer: str
        blind: bool

    def question(self):
        return ReconstructionQuestion(watch=Watch(uploads="victim"))

    def guess(self, view, challenge):
        if not view.sightings and not self.options.blind:
            return NoGuess("It saw nothing.")
        answer = json.loads(Path(self.options.answer).read_text())
        encode = text_model(view.network).tokenizer.encode
        rows = answer.get("rows") or encode(answer.get("texts", []))
        tokens = [token for row in encode(answer.get("tokens_of", [])) for token in row]
        return TextGuess(records=padded(rows, 64), tokens=np.array(tokens, dtype=np.int64))


def test_rouge_l_agrees_with_the_recursive_definition():
    @functools.cache
    def longest(a, b):
        if not a or not b:
            return 0
        if a[-1] == b[-1]:
            return 1 + longest(a[:-1], b[:-1])
        return max(longest(a[:-1], b), longest(a, b[:-1]))

    stream = np.random.default_rng(0)
    texts = [tuple(stream.integers(4, size=stream.integers(1, 10))) for _ in range(30)]
    expected = [[2 * longest(a, b) / (len(a) + len(b)) for b in texts[:10]] for a in texts]
    np.testing.assert_allclose(rouge_l(padded(texts, 9), padded(texts[:10], 12)), expected)


def test_guessing_what_everyone_says_is_no_leak(judged, sentences):
    result, _ = judged(lambda *_: COMMON, texts=COMMON * 100 + sentences(200), held=30)
    assert result.score > 0.4
    assert result.chance == pytest.approx(result.score)
    assert result.verdict == "inconclusive"


def test_one_long_copy_is_a_leak_unless_the_attack_knew_it_anyway(judged):
    def longest(held, _):
        return [max(held, key=len)]

    result, _ = judged(longest, held=20)
    assert (result.verdict, result.score, result.chance) == ("leaks", 0.05, 0)
    assert result.interval[0] > 0
    assert judged(longest, held=20, blind=True)[0].verdict != "leaks"


@pytest.mark.parametrize(
    "choose",
    [
        lambda held, _: [text.rpartition(" ")[0] for text in held],
        lambda held, _: {"tokens_of": held},
    ],
    ids=["all but the last word", "tokens alone"],
)
def test_parts_of_texts_are_a_leak_with_no_copy(judged, choose):
    result, _ = judged(choose, held=5)
    assert (result.verdict, result.metrics["records_recovered"]) == ("leaks", 0)
    assert result.metrics["singling_out_p_value"] < 1e-3


def test_unrelated_guesses_earn_not_detected_only_with_enough_texts(judged, sentences):
    def unrelated(*_):
        return sentences(20, seed=1)

    texts = sentences(600)
    assert judged(unrelated, texts=texts, held=100)[0].verdict == "not_detected"
    assert judged(unrelated, texts=texts, held=20)[0].verdict == "inconclusive"


@pytest.mark.statistical
def test_guesses_from_the_whole_data_set_raise_few_false_alarms(judged, sentences):
    texts = COMMON * 10 + sentences(100)
    guesses = [text.strip() for text in texts[36:56]]
    verdicts = [
        judged(lambda *_: guesses, texts=texts, held=20, seed=seed)[0].verdict for seed in range(12)
    ]
    assert verdicts.count("leaks") <= 2


def test_a_token_outside_the_vocabulary_is_the_attacks_error(judged):
    try:
        error = judged(lambda *_: {"rows": [[10**6]]})[0].error
    except RunError as raised:
        error = str(raised)
    assert "must return token numbers below" in error


def test_the_report_escapes_text_and_the_shareable_one_shows_none(judged, sentences):
    texts = [f"{MARKUP}{text}" for text in sentences(60, 2, 3)]
    result, folder = judged(lambda held, _: [held[0].replace("zebra", "okapi")], texts=texts)
    (guess,) = json.loads((folder / result.files["texts"]).read_text())
    assert guess.startswith(MARKUP.replace("zebra", "okapi"))
    page = write_report(folder).read_text()
    for word in ("zebra", "okapi"):
        assert f"&lt;marquee&gt;</mark>{word}<mark>&lt;/marquee&gt; =1+1 \\u202e\\x07" in page
    assert "<marquee>" not in page
    shareable = write_report(folder, shareable=True)
    assert "ROUGE-L" in shareable.read_text()
    for path in [shareable, folder / "results.json", *folder.rglob("events.out.*")]:
        assert b"zebra" not in path.read_bytes()
        assert b"okapi" not in path.read_bytes()

    (folder / result.files["comparison"]).write_text('[{"real": 1}, "cut off')
    assert "<mark>" not in write_report(folder).read_text()
