import pytest

from fedpriv import load_results

pytestmark = [pytest.mark.runtime, pytest.mark.statistical]


@pytest.mark.parametrize(
    "noise", [{"noise_at": "distributed"}, {"correlated": True}], ids=["distributed", "correlated"]
)
def test_noise_counts_and_the_clip_norm_are_the_same_on_ray(start, small, run, tmp_path, noise):
    client_dp = noise | {"target_epsilon": 8, "adaptive": True}
    scenario = small(
        rounds=5,
        strategy={"fraction": 0.5, "min_separation": 2},
        privacy={"secure_aggregation": "noise_at" in noise, "client_dp": client_dp},
    )
    process = start(scenario, "--ray")
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    remote, local = load_results(tmp_path / "out"), run(scenario)
    assert (remote.weights_sha256, remote.rounds) == (local.weights_sha256, local.rounds)
    assert remote.privacy == local.privacy
