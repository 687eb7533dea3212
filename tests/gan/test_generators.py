import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fedpriv.models import Network
from fedpriv_attacks.descent import Descent
from fedpriv_attacks.gan.generators import Generators
from fedpriv_attacks.gan.readings import LATENT, ClassMoments


@pytest.mark.parametrize("has_evidence", [False, True])
def test_a_step_follows_the_gradient_that_autograd_gives(monkeypatch, has_evidence):
    torch.manual_seed(0)
    shape, count = (2, 5, 4), 3
    own = torch.rand(50, *shape)
    network = Network(nn.Sequential(nn.Flatten(), nn.Linear(40, 4)), shape, 4)
    generators = Generators(own.numpy(), count, torch.Generator(), torch.device("cpu"))
    latent, followed = torch.randn(count, 1, 1 + LATENT), []
    monkeypatch.setattr(generators, "_latent", lambda each: latent)
    monkeypatch.setattr(Descent, "follow", lambda _, gradient, rate: followed.append(gradient))
    weights = generators._descent.values.detach().clone().requires_grad_()
    evidence = ClassMoments(moments=torch.rand_like(weights), variance=torch.rand(count) + 0.1)
    generators.train(network, 2, evidence if has_evidence else None, [0.1])

    def roughness(images):
        return sum(images.diff(dim=axis).square().sum() for axis in (2, 3))

    images = (latent @ weights).view(count, *shape)
    level = ((images - own.mean(0)).square() / (own.var(0, correction=0) + 1e-3)).sum()
    prior = (level + roughness(images) / (roughness(own) / (2 * own.numel()) + 1e-3)) / 4
    loss = functional.cross_entropy(network.module(images), torch.tensor([2] * 3), reduction="sum")
    if has_evidence:
        misfit = (weights - evidence.moments).square().sum(dim=(1, 2))
        loss = loss + prior + misfit @ (0.5 / evidence.variance)
    else:
        loss = loss + prior / 28 / np.sqrt(40)
    torch.testing.assert_close(followed, list(torch.autograd.grad(loss, weights)))
