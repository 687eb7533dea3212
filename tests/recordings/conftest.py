import pytest

from fedpriv.experiments.attack_recording import attack as attack_recording
from fedpriv.federation.experiment import Experiment
from fedpriv.recording import RecordedRun


@pytest.fixture
def attack(tmp_path):
    """Attack a recording with these attacks, in a new folder."""
    folders = (tmp_path / f"attack-{number}" for number in range(100))

    def run(recording, attacks=None, report=False, **overrides):
        if attacks is not None:
            overrides["attacks"] = attacks
        return attack_recording(
            recording, overrides=overrides, out=next(folders), workers=1, report=report
        )

    return run


@pytest.fixture
def trained(monkeypatch):
    """The label of each federation of which a round is trained, reference models aside."""
    train, labels = RecordedRun.train, []

    def watched(run, *arguments):
        experiment: Experiment = run.experiment
        labels.extend([experiment.label] * (run.server.round < experiment.rounds))
        return train(run, *arguments)

    monkeypatch.setattr(RecordedRun, "train", watched)
    return labels
