"""Evaluation against scikit-learn, and the losses against their formulas."""

import math

import numpy as np
import pytest
import torch
from sklearn import metrics

from fedpriv.errors import InputError
from fedpriv.models import build_loss, build_network, evaluate
from fedpriv.records import Records
from fedpriv.scenario.schema import ModelConfig
from fedpriv.streams import Streams

LOSS = build_loss("cross_entropy")


@pytest.mark.parametrize("density", [0.0005, 0.1, 1.0])
@pytest.mark.parametrize(("name", "classes"), [("shokri_mlp", 4), ("logistic", 2)])
def test_measures_agree_with_scikit_learn(name, classes, density):
    rng = np.random.default_rng(0)
    shape = (1100, 1, 28, 28)
    x = (rng.random(shape) * (rng.random(shape) < density)).astype(np.float32)
    records = Records(x, np.minimum(rng.poisson(0.6, len(x)), classes - 1))
    network = build_network(ModelConfig(name=name), shape[1:], classes, Streams.from_seed(0), "cpu")
    for _ in range(2):  # the second pass meets the cached records with other weights
        network.load(rng.normal(0, 0.1, network.size))
        result = evaluate(network, records, LOSS, full=True)
        chances = network.module(torch.from_numpy(x)).detach().double().softmax(1).numpy()
        guesses, scores = chances.argmax(1), chances if classes > 2 else chances[:, 1]
        assert result.accuracy == metrics.accuracy_score(records.y, guesses)
        assert result.loss == pytest.approx(metrics.log_loss(records.y, chances), rel=1e-5)
        assert result.balanced_accuracy == pytest.approx(
            metrics.balanced_accuracy_score(records.y, guesses)
        )
        assert result.auc == pytest.approx(
            metrics.roc_auc_score(records.y, scores, multi_class="ovr"), abs=1e-4
        )


def test_one_class_has_no_auc():
    network = build_network(ModelConfig(name="logistic"), (2,), 3, Streams.from_seed(0), "cpu")
    records = Records(np.ones((4, 2), np.float32), np.zeros(4, np.int64))
    assert evaluate(network, records, LOSS, full=True).auc is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cross_entropy", -math.log(0.25)),
        ("focal", -(0.75**2) * math.log(0.25)),
        ("label_smoothing", -0.95 * math.log(0.25) - 0.05 * math.log(0.75)),
    ],
)
def test_built_in_losses(name, expected):
    losses = build_loss(name)(torch.tensor([[0.25, 0.75]] * 2).log(), torch.tensor([0, 0]))
    assert losses.tolist() == pytest.approx([expected] * 2)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_an_own_loss_gives_one_value_a_record(tmp_path, reduction):
    (path := tmp_path / "loss.py").write_text(
        "from torch.nn.functional import cross_entropy\n"
        f"def loss(logits, labels): return cross_entropy(logits, labels, reduction={reduction!r})"
    )
    logits, labels = torch.randn(5, 3), torch.tensor([0, 1, 2, 1, 0])
    torch.testing.assert_close(build_loss(f"{path}:loss")(logits, labels), LOSS(logits, labels))


def test_an_unknown_loss_is_refused():
    with pytest.raises(InputError, match=r"training\.loss: .*Did you mean 'cross_entropy'"):
        build_loss("crossentropy")
