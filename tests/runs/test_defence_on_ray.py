from pathlib import Path

import pytest

from fedpriv import load_results

pytestmark = [pytest.mark.runtime, pytest.mark.statistical]

OWN = Path(__file__).parents[1] / "defences/own.py"


def test_state_local_layers_and_decoding_are_the_same_on_ray(start, small, run, tmp_path):
    scenario = small(
        model={"factory": f"{OWN}:normalised"},
        privacy={"defence": {"factory": f"{OWN}:NoisyFeedback"}},
    )
    process = start(scenario, "--ray")
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    remote, local = load_results(tmp_path / "out"), run(scenario)
    assert (remote.weights_sha256, remote.rounds) == (local.weights_sha256, local.rounds)
