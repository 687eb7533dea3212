"""Try an attack's computation before training, so that a model it cannot handle is refused."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fedpriv.errors import InputError
from fedpriv.threat import Network, Records, Streams

_STREAMS = Streams.from_seed(0).child("attack trial")
_RECORDS = 3


@contextmanager
def trial(subject: str, remedy: str) -> Iterator[np.random.Generator]:
    """Turn any failure into an InputError about `subject`, such as `method: inversion`."""
    try:
        with _STREAMS.as_global():
            yield _STREAMS.numpy()
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")
        raise InputError(f"{subject} cannot run on this model ({cause}). {remedy}") from error


def probe_records(network: Network) -> Records:
    """A few made-up records. Call it within a `trial`, which seeds their draw."""
    x = network.task.probe_inputs(_RECORDS, network.input_shape)
    return Records(x.numpy(), network.task.probe_targets(_RECORDS).numpy())


def require_input_gradient(network: Network, subject: str, remedy: str) -> None:
    """For an attack that searches for records by gradient descent."""
    if network.task.reads_text:
        raise InputError(
            f"{subject} searches for records by their gradient, and a text's tokens have none. "
            + remedy
        )
    with trial(subject, remedy):
        x = torch.tensor(probe_records(network).x, device=network.device).float().requires_grad_()
        outputs = network.module.eval()(x.clone())
        if torch.autograd.grad(outputs.sum(), x, allow_unused=True)[0] is None:
            raise InputError(
                f"{subject} searches for records by their gradient, and this model has none for "
                f"its input, as when it looks up tokens in an embedding. {remedy}"
            )
