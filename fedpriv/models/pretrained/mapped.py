"""Keep a frozen base in one memory-mapped file, which all copies and all workers of a machine read.

The model's own files will not do: their values may be 16-bit, unaligned or laid out otherwise.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.environment import cache_folder
from fedpriv.errors import RunError
from fedpriv.models.pretrained.base import Use, load_base
from fedpriv.models.pretrained.source import Source
from fedpriv.models.sharing import SharedWeight
from fedpriv.storage import checksum, checksum_of_file

_ALIGNMENT = 16  # values, which make 64 bytes


@dataclass(frozen=True, eq=False)
class _File:
    """All that a worker needs to open the file or, on another machine, to make it again."""

    source: Source
    use: Use
    path: Path
    checksum: int
    shapes: dict[str, tuple[int, ...]]


_OPEN: dict[str, dict[str, Tensor]] = {}


def share_weights(model: nn.Module, source: Source, use: Use) -> None:
    """Freeze the model, as `load_base` gave it, and put its parameters in shared memory."""
    file = _describe(model, source, use)
    if any(each._version for each in _OPEN.get(file.path.name, {}).values()):
        del _OPEN[file.path.name]  # an earlier run's code wrote to this process's mapping
    tensors = _open(file, model)
    shared = {
        id(each): SharedWeight(tensors[name], partial(_weight, file, name))
        for name, each in model.named_parameters()
    }
    for layer in model.modules():
        for name, each in layer._parameters.items():
            if each is not None:
                layer._parameters[name] = shared[id(each)]
        # A buffer that transformers has mapped would keep the whole of the first file in memory.
        for name, buffer in layer._buffers.items():
            layer._buffers[name] = None if buffer is None else buffer.clone()


def _weight(file: _File, name: str) -> Tensor:
    return _open(file)[name]


def _describe(model: nn.Module, source: Source, use: Use) -> _File:
    total = 0
    for part in _parts(model):
        total = checksum(part.data, total)
    shapes = {name: tuple(each.shape) for name, each in model.named_parameters()}
    name = hashlib.sha256(repr((source.revision, shapes, total)).encode()).hexdigest()[:32]
    return _File(source, use, cache_folder().absolute() / "models" / f"{name}.f32", total, shapes)


def _parts(model: nn.Module) -> list[np.ndarray]:
    """The file's content: each parameter's values, and zeros that align the next."""
    values = [each.detach().reshape(-1).numpy() for each in model.parameters()]
    return [p for v in values for p in (v, np.zeros(-len(v) % _ALIGNMENT, dtype=np.float32))]


def _open(file: _File, model: nn.Module | None = None) -> dict[str, Tensor]:
    if file.path.name not in _OPEN:
        values, tensors, start = _values(file, model), {}, 0
        for name, shape in file.shapes.items():
            size = int(np.prod(shape))
            tensors[name] = torch.from_numpy(values[start : start + size].reshape(shape))
            start += size + -size % _ALIGNMENT
        _OPEN[file.path.name] = tensors
    return _OPEN[file.path.name]


def _values(file: _File, model: nn.Module | None) -> np.ndarray:
    # A write to a mapping of this kind stays in the process, and never reaches the file.
    mapping = partial(np.memmap, dtype=np.float32, mode="c")
    own = cache_folder() / "models" / file.path.name
    for path in dict.fromkeys((file.path, own)):
        if checksum_of_file(path) == file.checksum:
            return mapping(path)
    if model is None:
        model = load_base(file.source.on_this_machine(), file.use)
        if _describe(model, file.source, file.use).path.name != file.path.name:
            raise RunError(
                f"model.pretrained: a worker loads other weights from {file.source.name} than the "
                "run began with. Install the same version of transformers on every machine."
            )
    with suppress(OSError):  # without a cache, each process that is not a fork holds a copy
        _write(own, _parts(model))
        return mapping(own)
    return torch.cat([torch.from_numpy(part) for part in _parts(model)]).numpy()


def _write(path: Path, parts: list[np.ndarray]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}.partial")
    try:
        with unfinished.open("wb") as file:
            file.writelines(part.data for part in parts)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
