"""A defence's state as bytes, without pickle: a JSON tree and the arrays that it refers to."""

import io
import json
from typing import Any

import numpy as np
import torch

from fedpriv.errors import RunError

_CONTAINERS = {"list": list, "tuple": tuple, "dict": dict}


def pack_state(state: dict[str, Any]) -> bytes:
    arrays: list[np.ndarray] = []

    def described(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dtype != torch.bfloat16:
            arrays.append(value.detach().cpu().to_dense().numpy())
            return {"tensor": len(arrays) - 1}
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            arrays.append(np.asarray(value))
            return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
        if isinstance(value, dict):
            return {"dict": [described(item) for item in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": list(map(described, value))}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise RunError(
            f"privacy.defence: turn.state holds a {type(value).__name__} that cannot be saved. "
            "Keep tensors, arrays, numbers and text there, or lists and dicts of them, such as a "
            "state_dict."
        )

    buffer = io.BytesIO()
    tree = np.frombuffer(json.dumps(described(state)).encode(), np.uint8)
    for array in (tree, *arrays):
        np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def unpack_state(data: bytes) -> dict[str, Any]:
    buffer, arrays = io.BytesIO(data), []
    tree = json.loads(np.load(buffer).tobytes())
    while buffer.tell() < len(data):
        arrays.append(np.load(buffer))

    def restored(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](map(restored, content))
        if kind == "tensor":
            return torch.from_numpy(arrays[content])
        return arrays[content] if kind == "array" else arrays[content][()]

    return restored(tree)
