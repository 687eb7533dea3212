import pytest

pytestmark = pytest.mark.large_data

LINKING = {"attacks": [{"name": "reidentification", "observer": "server"}]}


def test_real_writers_are_recognised(run):
    participation, linking = run("writers", overrides={"rounds": 2}).attacks
    assert participation.interval[0] > 0.65
    assert linking.interval[0] > 0.4
    assert linking.chance == 0.01
    assert linking.metrics["top1_class_mix_only"] < 0.1


@pytest.mark.statistical
def test_record_level_dp_does_not_hide_a_writer(run):
    results = run("writers", overrides={**LINKING, "privacy.dp_sgd.target_epsilon": 4})
    assert results.privacy.guarantee("record", "server").epsilon <= 4
    assert results.attacks[0].score >= 0.2


def test_participant_level_dp_at_the_client_does(run):
    privacy = {"privacy.client_dp": {"target_epsilon": 1, "noise_at": "client"}, "rounds": 4}
    (result,) = run("writers", overrides=LINKING | privacy).attacks
    assert result.interval[0] <= result.chance
    assert result.bound < 0.05
