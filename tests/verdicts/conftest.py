import pytest

from fedpriv.results import AttackResult
from fedpriv.verdicts import REVERSIBLE, verdict_of

PLUGIN = """
import numpy as np
from fedpriv.threat import Attack, NoGuess
from fedpriv.threat.membership import MembershipGuess, MembershipQuestion, margins

class Own(Attack):
    def question(self):
        return MembershipQuestion()

    def guess(self, view, challenge):
        fit = margins(view.network, challenge.candidates)
        noise = view.streams.numpy().normal(size=len(fit))
        defended = view.setting.privacy.has_defence
        return {}
"""


@pytest.fixture
def plugin(code):
    """A membership attack by the public, from the expression that it returns."""
    return lambda answer: {"factory": code("Own", PLUGIN.format(answer)), "observer": "public"}


@pytest.fixture
def large(blobs):
    """One client with enough records to earn `not_detected`."""
    path = blobs(records=2600, features=60, classes=40)

    def scenario(**sections):
        return {
            "rounds": 1,
            "data": {"path": path},
            "partition": {"clients": 1, "records_per_client": 1200},
            "model": {"name": "logistic"},
            "training": {"learning_rate": 0.1, "batch_size": 1200, "steps": 2},
        } | sections

    return scenario


@pytest.fixture
def result():
    """An attack's result, with the verdict that its score and interval earn."""

    def make(score, width=0.02, **changes):
        fields = {"id": "m", "name": "m", "method": None, "level": "record", "observer": "server"}
        fields |= {"attacker": None, "victim": 0, "metric": "auc", "chance": 0.5, "summary": ""}
        fields |= {"score": score, "interval": (score - width, score + width)} | changes
        reversible = fields["metric"] in REVERSIBLE
        earned = verdict_of(score, fields["interval"], fields["chance"], reversible=reversible)
        return AttackResult(**{"verdict": earned} | fields)

    return make
