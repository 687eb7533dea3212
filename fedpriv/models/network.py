"""A PyTorch module whose shared state is one flat vector."""

import copy
import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.errors import RunError
from fedpriv.models.normalisation import guard_group_norms
from fedpriv.models.pretrained import FineTuned
from fedpriv.models.pretrained.stored import base_metadata
from fedpriv.models.sharing import SharedWeight, lazy_copy
from fedpriv.models.stacks import streamlined
from fedpriv.tasks import Classification, LanguageModel, Task
from fedpriv.tasks.saving import task_metadata

_CHUNK_VALUES = 1 << 16  # input values in one forward pass: the activations then stay in cache
_CUDA_CHUNK_VALUES = 1 << 20
_SMALL_MODEL = 200_000  # multiply-adds a record


@dataclass(frozen=True)
class Slot:
    """Where one named tensor lies in the flat vector, in C order."""

    name: str
    shape: tuple[int, ...]
    offset: int
    size: int

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)


def as_tensor(array: np.ndarray | Tensor) -> Tensor:
    """A tensor to read from. It shares the array's memory, even if that is read-only."""
    if isinstance(array, Tensor):
        return array.detach()
    array = np.ascontiguousarray(array)
    return torch.from_numpy(array if array.flags.writeable else np.asarray(_Unlocked(array)))


class _Unlocked:
    """Presents a read-only array as writable, since torch has no read-only tensors and warns."""

    def __init__(self, array: np.ndarray) -> None:
        self._owner = array
        interface = array.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


class Network:
    """A module whose trainable parameters and changing float buffers are views of `weights`.

    `num_classes` is the width of the output. The task is classification unless one is given.
    Frozen weights are no part of `weights`, and clones share them.
    """

    def __init__(
        self,
        module: nn.Module,
        input_shape: tuple[int, ...],
        num_classes: int,
        device: torch.device | str = "cpu",
        shared_buffers: Collection[str] = (),
        task: Task | None = None,
    ) -> None:
        self.device = torch.device(device)
        if self.device.type == "cuda":
            _set_up_cuda(module)
        guard_group_norms(module)
        self.module = module.to(self.device)
        if module.eval() is not module:
            # A model's own `train` often returns nothing, while attacks use what `eval` returns.
            vars(module)["eval"] = partial(_in_evaluation_mode, module)
        self.input_shape = tuple(input_shape)
        self.num_classes = num_classes
        self.task = task or Classification(outputs=num_classes)
        self.workspace: dict[Any, Any] = {}  # what training derives from this network; never copied

        trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
        buffers = dict(module.named_buffers())
        shared = {name: each for name, each in buffers.items() if name in shared_buffers}
        tensors: dict[str, Tensor] = {**trained, **shared}
        slots, offset = [], 0
        for name, tensor in tensors.items():
            slots.append(Slot(name, tuple(tensor.shape), offset, tensor.numel()))
            offset += tensor.numel()
        self.slots = tuple(slots)
        self.size = offset
        self.parameters = tuple(trained.values())
        self.trained_size = sum(each.numel() for each in self.parameters)
        self.weights = torch.cat([each.detach().reshape(-1) for each in tensors.values()])

        views = self.split(self.weights)
        for name, parameter in trained.items():
            parameter.data = views[name]
        self._shared = {name: views[name] for name in shared}
        self._private = {
            name: lazy_copy(each) for name, each in buffers.items() if name not in shared
        }
        self._base = {
            name: each for name, each in module.named_parameters() if isinstance(each, SharedWeight)
        }
        self._restore_buffers()

    @property
    def pretrained(self) -> FineTuned | None:
        """The module, if it is built on `model.pretrained`."""
        return self.module if isinstance(self.module, FineTuned) else None

    @property
    def multiply_adds(self) -> int:
        """About how many a forward pass of one new record takes. A convolution may take more."""
        if self.pretrained is None:
            return self.size
        return self.pretrained.positions * sum(each.numel() for each in self.module.parameters())

    @property
    def multiply_adds_in_training(self) -> int:
        """The same for a record that was seen before, whose features may have been kept."""
        if self.pretrained is None or self.pretrained.feature_cache is None:
            return self.multiply_adds
        return self.size * (
            self.pretrained.positions if isinstance(self.task, LanguageModel) else 1
        )

    @property
    def record_work(self) -> int:
        """As how many records of a small model one counts, where work is shared among workers."""
        return max(self.multiply_adds // _SMALL_MODEL, 1) if self.pretrained else 1

    def load(self, vector: Tensor | np.ndarray) -> None:
        """Take these weights, and forget whatever earlier training left in other buffers."""
        if tuple(vector.shape) != (self.size,):
            raise ValueError(f"expected {self.size} weights, but got the shape {vector.shape}")
        for name, weight in self._base.items():
            if weight.was_written:
                raise RunError(
                    f"Code that the scenario names wrote to {name!r}, a frozen weight that all "
                    "copies of the pretrained model share. Change only trainable parameters, or "
                    "set model.train: all."
                )
        self.weights.copy_(as_tensor(vector))
        self._restore_buffers()
        for name, buffer in self._shared.items():
            if name.endswith("running_var"):
                # Noise on the upload can push a variance below zero, where its root is NaN.
                buffer.clamp_(min=0)

    def collect_buffers(self) -> None:
        """Bring into `weights` the shared buffers that the module replaced with new tensors."""
        for name, view in self._shared.items():
            if (buffer := self.module.get_buffer(name)) is not view:
                view.copy_(buffer.detach())

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of a flat vector, by the name of the parameter or buffer."""
        pieces = vector.split([slot.size for slot in self.slots])
        return {
            slot.name: piece.view(slot.shape)
            for slot, piece in zip(self.slots, pieces, strict=True)
        }

    def logits(self, x: np.ndarray | Tensor) -> Tensor:
        """The outputs in evaluation mode, on the CPU and without a graph."""
        if len(x) == 0:
            return torch.empty(0, self.num_classes)
        self.module.eval()
        forward = streamlined(self.module, self.input_shape)
        values = _CHUNK_VALUES if self.device.type == "cpu" else _CUDA_CHUNK_VALUES
        chunks = as_tensor(x).split(max(values // math.prod(self.input_shape), 16))
        with torch.no_grad():
            # The copy gives BLAS the same alignment each time, and the module its own input.
            return torch.cat(
                [forward(self.task.inputs(each, self.device)).cpu() for each in chunks]
            )

    def clone(self) -> "Network":
        return Network(*self._arguments())

    def to_safetensors(self) -> bytes:
        """The module's whole state, which `model.weights` and `load_state_dict` both accept.

        That of a pretrained model leaves out the frozen base, and the header names it.
        """
        from safetensors.torch import save

        state = self.module.state_dict()
        tensors = {name: each.cpu().contiguous().clone() for name, each in state.items()}
        return save(tensors, (task_metadata(self.task) or {}) | base_metadata(self.module) or None)

    def __reduce__(self) -> tuple[Any, ...]:
        module, *others = self._arguments()
        return _unpickled, (module.cpu(), *others)

    def _arguments(self) -> tuple[nn.Module, tuple[int, ...], int, str, tuple[str, ...], Task]:
        # Left to itself, deepcopy would take the whole flat vector along with each view of it.
        copies = {id(buffer): buffer.detach().clone() for buffer in self._shared.values()}
        for buffer in self.module.buffers():
            if id(buffer) not in copies:
                copies[id(buffer)] = lazy_copy(buffer)
        trained = set(map(id, self.parameters))
        for each in self.module.parameters():
            if type(each) is nn.Parameter and not each.requires_grad and id(each) not in trained:
                copies[id(each)] = nn.Parameter(lazy_copy(each), requires_grad=False)
        module = copy.deepcopy(self.module, copies)
        for name, value in self._private.items():
            _set_buffer(module, name, lazy_copy(value))
        shared = tuple(self._shared)
        return module, self.input_shape, self.num_classes, str(self.device), shared, self.task

    def _restore_buffers(self) -> None:
        for name, view in self._shared.items():
            _set_buffer(self.module, name, view)
        for name, value in self._private.items():
            _set_buffer(self.module, name, lazy_copy(value))


def _in_evaluation_mode(module: nn.Module) -> nn.Module:
    module.train(False)
    return module


def _unpickled(
    module: nn.Module,
    shape: tuple[int, ...],
    classes: int,
    name: str,
    shared: tuple[str, ...],
    task: Task,
) -> Network:
    device = torch.device(name)
    if device.index and device.index >= torch.cuda.device_count():
        device = torch.device("cuda")  # a Ray worker sees only the GPU that it was given
    return Network(module, shape, classes, device, shared, task)


def _set_up_cuda(module: nn.Module) -> None:
    """These switches belong to the process, so every worker has to set them for itself."""
    # TF32 keeps 10 bits, which would let a clipped gradient exceed its bound visibly.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    if any(isinstance(layer, nn.RNNBase) for layer in module.modules()):
        # cuDNN's recurrent layers give no gradient in evaluation mode and no second one, and
        # `flatten_parameters` would move their weights out of the flat vector.
        torch.backends.cudnn.enabled = False


def _set_buffer(module: nn.Module, name: str, value: Tensor) -> None:
    owner, _, attribute = name.rpartition(".")
    module.get_submodule(owner)._buffers[attribute] = value
