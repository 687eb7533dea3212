"""The app's own model as a `Network`, and its messages as that network's vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.apps.client import WatchedClient
from fedpriv.apps.messages import Fields, fields_of
from fedpriv.apps.transcript import Turn
from fedpriv.errors import InputError
from fedpriv.models import Network
from fedpriv.tasks import Classification, Multilabel, Regression, Task

_OPACUS_ATTRIBUTES = (
    "activations",
    "max_batch_len",
    "ft_compute_sample_grad",
    "autograd_grad_sample_hooks",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainedModel:
    """The model as one turn left it."""

    module: nn.Module
    example: np.ndarray
    """A batch that it was given."""
    received: Fields
    replied: Fields


def trained_model(client: WatchedClient, turn: Turn) -> TrainedModel:
    """Run the turn, and take its model. The process's hooks are idle from then on."""
    seen: list[tuple[nn.Module, np.ndarray]] = []
    client.watcher.on_gradient = lambda module, x: seen.append((module, x))
    request = turn.request()
    received, answer = fields_of(request.message), client.answer(request)
    client.watcher.is_busy = client.watcher.is_paused = True
    if not seen:
        raise InputError("no torch.nn.Module was trained")
    module = seen[-1][0]
    while type(module).__module__.startswith("opacus.grad_sample"):
        module = module.get_submodule("_module")
    for layer in module.modules():
        _remove_opacus(layer)
    return TrainedModel(module=module, example=seen[0][1], received=received, replied=answer.fields)


class AppModel:
    """Converts between the app's messages and flat vectors."""

    def __init__(self, trained: TrainedModel, x: np.ndarray, y: np.ndarray) -> None:
        module, example = trained.module.float().eval(), trained.example
        self.input_shape = _input_shape(example, x)
        if example.dtype.kind != "f":
            module.register_forward_pre_hook(_as_integers)
        with torch.no_grad():
            output = module(
                torch.as_tensor(x[:2], dtype=torch.float32).reshape(-1, *self.input_shape)
            )
        if not isinstance(output, Tensor) or output.ndim != 2:
            module.register_forward_hook(_as_rows)
            output = _as_rows(module, (x[:2],), output)
        self.task, self.targets = _task_of(output.shape[1], y)
        self._module = module
        sent = self._named(trained.received)
        for name, parameter in module.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and name in sent)
        buffers = [
            name
            for name, each in module.named_buffers()
            if name in sent and each.is_floating_point()
        ]
        final = {name: each.numpy(force=True).copy() for name, each in module.state_dict().items()}
        self.network = Network(
            module, self.input_shape, self.task.outputs, "cpu", buffers, self.task
        )
        start, reply = self.vector(trained.received), self.vector(trained.replied)
        self._sends_change = bool(np.linalg.norm(reply) < np.linalg.norm(reply - start))
        change = self._flat(final) - start
        self.sends_trained_weights = bool(
            np.linalg.norm(self.update(trained.replied, start) - change)
            <= 0.01 * np.linalg.norm(change)
        )
        """Nothing, such as compression or a mask, stands between the training and the reply."""

    def vector(self, fields: Fields) -> np.ndarray:
        return self._flat(self._named(fields))

    def update(self, reply: Fields, start: np.ndarray) -> np.ndarray:
        return self.vector(reply) - (0 if self._sends_change else start)

    def _flat(self, named: Mapping[str, np.ndarray]) -> np.ndarray:
        if missing := [slot.name for slot in self.network.slots if slot.name not in named]:
            raise InputError(f"a message lacks the model's {missing[0]!r}")
        return np.concatenate([named[s.name].ravel() for s in self.network.slots], dtype=np.float32)

    def _named(self, fields: Fields) -> dict[str, np.ndarray]:
        """A message's arrays under the model's names: by their own names, or else in order."""
        arrays = {
            name.partition("/")[2].removeprefix("_module."): each
            for name, each in fields.items()
            if isinstance(each, np.ndarray)
        }
        state, parameters = self._module.state_dict(), dict(self._module.named_parameters())
        named = {
            n: each for n, each in arrays.items() if n in state and each.shape == state[n].shape
        }
        if named:
            return named
        trained = {name: each for name, each in parameters.items() if each.requires_grad}
        floats = {name: each for name, each in state.items() if each.is_floating_point()}
        for tensors in (state, floats, parameters, trained):
            sizes, given = [each.numel() for each in tensors.values()], list(arrays.values())
            if len(given) == 1 and given[0].size == sum(sizes):
                given = np.split(given[0].ravel(), np.cumsum(sizes)[:-1])
            if [each.size for each in given] == sizes:
                return dict(zip(tensors, given, strict=True))
        raise InputError("the messages' arrays are not the weights of the model that is trained")


def _remove_opacus(layer: nn.Module) -> None:
    for hooks in (layer._forward_hooks, layer._backward_hooks):
        for key, hook in list(hooks.items()):
            if "opacus" in repr(hook).lower() or "GradSample" in repr(getattr(hook, "hook", hook)):
                del hooks[key]
    for name in _OPACUS_ATTRIBUTES:
        vars(layer).pop(name, None)


def _input_shape(example: np.ndarray, x: np.ndarray) -> tuple[int, ...]:
    """The app may flatten its records before the model gets them."""
    if example.shape[-x.ndim + 1 :] == x.shape[1:] and (example.ndim, x.ndim) != (4, 3):
        return x.shape[1:]
    for first in reversed(range(1 if example.ndim == 4 else 0, example.ndim)):
        if np.prod(example.shape[first:]) == x[0].size:
            return example.shape[1:] if example.ndim == 4 else example.shape[first:]
    raise InputError("the model is given something else than the loader's records")


def _as_integers(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (inputs[0].long(),)


def _as_rows(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> Tensor:
    logits = getattr(output, "logits", output)
    first = logits[0] if isinstance(logits, tuple | list) else logits
    return first.reshape(len(inputs[0]), -1)


def _task_of(outputs: int, y: np.ndarray) -> tuple[Task, np.ndarray]:
    """The task, and the labels as its targets. The app's own loss is not known."""
    columns = y.reshape(len(y), -1)
    is_binary = np.isin(columns, (0, 1)).all()
    if (
        outputs > 1
        and columns.shape[1] == outputs
        and is_binary
        and (columns.sum(axis=1) == 1).all()
    ):
        return Classification(outputs=outputs), columns.argmax(axis=1)
    if columns.shape[1] == outputs and is_binary:
        return Multilabel(outputs=outputs, matched=(0,)), columns.astype(np.float32)
    if columns.shape[1] == 1 and outputs == 1:
        return Regression(outputs=1), columns[:, 0].astype(np.float32)
    if columns.shape[1] == 1 and np.isin(columns, np.arange(outputs)).all():
        return Classification(outputs=outputs), columns[:, 0].astype(np.int64)
    raise InputError("the labels fit neither classes nor one number to predict")
