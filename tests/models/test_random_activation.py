"""An activation that draws random numbers does not mix records."""

import pytest
from torch import nn

from fedpriv.errors import InputError
from fedpriv.models import Network
from fedpriv.training.gradients.probing import refuse_unbounded_layers


def network(*layers):
    return Network(nn.Sequential(nn.Linear(6, 20), nn.RReLU(), *layers, nn.Linear(20, 3)), (6,), 3)


def test_randomised_relu_is_accepted_and_hides_no_mixing():
    refuse_unbounded_layers(network())
    with pytest.raises(InputError, match=r"\(Softmax\) mixes"):
        refuse_unbounded_layers(network(nn.Softmax(dim=0)))
