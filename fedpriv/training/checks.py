"""Refuse, before training, a model, loss or defence that a recipe cannot use."""

import numpy as np
import torch

from fedpriv.errors import InputError, RunError
from fedpriv.mechanisms.recipes import Recipe
from fedpriv.mechanisms.upload import Upload, finite_norm
from fedpriv.models import Network
from fedpriv.models.stacks import dense_stack
from fedpriv.streams import Streams
from fedpriv.tasks.losses import UserLoss
from fedpriv.training.gradients.probing import fastest_method, refuse_unbounded_layers

_STREAMS = Streams.from_seed(0).child("check")
_RECORDS = 6


def check_network(network: Network, recipe: Recipe) -> None:
    """Raise an InputError that names the key, and the layer if there is one."""
    if isinstance(recipe.loss, UserLoss):
        _check_loss(network, recipe.loss)
    if recipe.dp_sgd and not dense_stack(network.module, network.input_shape):
        _check_dp_sgd(network, recipe)
    if recipe.transform:
        values = _STREAMS.numpy().standard_normal(network.size, dtype=np.float32) / 100
        try:
            upload = recipe.transform.apply(Upload(values, None, network.size), _STREAMS)
            finite_norm(upload.values, "privacy.transform: its result", "Keep it finite.")
        except RunError as error:
            raise InputError(str(error)) from error


def _check_dp_sgd(network: Network, recipe: Recipe) -> None:
    try:
        refuse_unbounded_layers(network)
        fastest_method(network, recipe.loss)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"privacy.dp_sgd: the model raised {type(error).__name__} in a trial: {error}. "
            "It must give gradients for a batch of any size, down to one record."
        ) from error


def _check_loss(network: Network, loss: UserLoss) -> None:
    logits = torch.randn(_RECORDS, network.num_classes, generator=_STREAMS.torch())
    logits = logits.to(network.device).requires_grad_()
    # Four records share a target and two another, which shows a loss that weighs by the batch.
    labels = network.task.probe_targets(2)[torch.arange(_RECORDS) // 4].to(network.device)
    remedy = "Write it as function(logits, labels), giving one differentiable loss a record."
    try:
        with _STREAMS.as_global(), torch.enable_grad():
            losses = UserLoss(loss.function)(logits, labels)
            together = apart = torch.autograd.grad(losses.sum(), logits)[0]
            if loss.apart:
                apart = torch.autograd.grad(loss(logits, labels).sum(), logits)[0]
    except Exception as error:
        raise InputError(
            f"training.loss: the function raised {type(error).__name__}: {error}. {remedy}"
        ) from error
    if losses.shape != (_RECORDS,):
        raise InputError(
            f"training.loss: {_RECORDS} records gave the shape {tuple(losses.shape)}. {remedy}"
        )
    if not torch.allclose(together, apart, rtol=1e-4, atol=1e-6):
        raise InputError(
            "training.loss: a record's loss depends on the rest of its batch, or on chance, but "
            "DP-SGD takes each record alone. Compute each loss from its own row alone."
        )
