"""Prove, from its graph, that a model computes each record's output from that record alone.

Trying inputs cannot show this: a model may mix records only for some inputs, or only sometimes.
So a batch goes through a model in one piece only if every operation in it is known.
"""

import copy
import operator
import pickle
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from fedpriv.errors import RunError
from fedpriv.models import Network
from fedpriv.models.normalisation import uses_batch_statistics
from fedpriv.models.stacks import made_of

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# Each of these keeps records apart, provided that they stay on the first axis.
_LAYERS = (
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Embedding, nn.Identity, nn.Flatten),
    *(nn.GroupNorm, nn.LayerNorm, nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Softplus),
    *(nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d, nn.ZeroPad2d, nn.Unflatten),
    *(nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d, nn.Dropout, nn.Dropout2d),
    *(nn.Softmax, nn.LogSoftmax, *BATCH_NORMS),
)
_RESHAPES = {"view", "reshape"}
_SOFTMAXES = {"softmax", "log_softmax"}
_OPERATIONS = {
    *("add", "add_", "sub", "mul", "mul_", "truediv", "neg", "gt", "long", "float", "contiguous"),
    *("relu", "relu_", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid", "dropout"),
    *("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "mean", "sum", "cat", "getitem"),
    *("flatten", "permute", "transpose", "unsqueeze", *_RESHAPES, *_SOFTMAXES),
}
_FUNCTIONS = {
    getattr(home, name): name
    for home in (operator, torch, functional)
    for name in _OPERATIONS
    if hasattr(home, name)
}
_BATCH_SIZES = (5, 7)


class UnprovenError(Exception):
    """The model may keep records apart, but its graph does not show that."""


def proven_forward(network: Network) -> nn.Module:
    """The model's graph in its present mode, running on its own layers.

    The caller runs this in place of the module, so that what was proved is what is computed.
    """
    draws = _generator_states()
    traced = fx.symbolic_trace(nn.Sequential(copy.deepcopy(network.module)))
    if _generator_states() != draws:
        raise UnprovenError("a random choice was frozen into the graph")
    with torch.no_grad():
        first, second = (_values(traced, network, count) for count in _BATCH_SIZES)
    for node in traced.graph.nodes:
        if not _is_per_record(node, traced, first, second):
            raise UnprovenError(f"{node.target} is not known to treat records alone")
    original = nn.Sequential(network.module)
    for node in traced.graph.nodes:
        if node.op == "call_module":
            traced.add_submodule(node.target, original.get_submodule(node.target))
    traced.register_forward_pre_hook(lambda graph, _: refuse_batch_statistics(graph, prefix="0."))
    return traced


def refuse_batch_statistics(module: nn.Module, prefix: str = "") -> None:
    """A layer's mode is no part of the graph, so it is checked before each batch."""
    for name, layer in module.named_modules():
        if uses_batch_statistics(layer):
            raise RunError(
                f"privacy.dp_sgd: the layer {name.removeprefix(prefix)!r} ({type(layer).__name__}) "
                "left evaluation mode, and would mix the records of a batch. Keep it frozen."
            )


def _generator_states() -> bytes:
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    states = [each.numpy() for each in (torch.get_rng_state(), *gpus)]
    return pickle.dumps((random.getstate(), np.random.get_state(), states))


def _values(traced: fx.GraphModule, network: Network, count: int) -> dict[fx.Node, Any]:
    interpreter = fx.Interpreter(traced, garbage_collect_values=False)
    interpreter.run(network.task.inputs(torch.zeros(count, *network.input_shape), network.device))
    return interpreter.env


def _is_per_record(
    node: fx.Node, traced: fx.GraphModule, first: dict[fx.Node, Any], second: dict[fx.Node, Any]
) -> bool:
    name = node.target if node.op == "call_method" else _FUNCTIONS.get(node.target)
    value, other = first[node], second[node]
    if node.op == "get_attr":
        return not isinstance(value, nn.Parameter) or not value.requires_grad
    if not isinstance(value, Tensor):
        return name in ("size", "getitem") or (node.target is getattr and node.args[1] == "shape")
    # At two batch sizes, only the first axis differs: so no operation moved or reduced it.
    if value.dim() < 2 or (len(value), len(other)) != _BATCH_SIZES:
        return False
    if value.shape[1:] != other.shape[1:]:
        return False
    # The batch's size is secret, so a size may only ever be used as a shape.
    sized = any(not isinstance(first[each], Tensor) for each in node.all_input_nodes)
    if sized and name not in _RESHAPES:
        return False
    if node.op == "call_module":
        return _is_known(traced.get_submodule(str(node.target)), value)
    if name in _SOFTMAXES:
        return node.kwargs.get("dim", node.args[-1]) in (1, -1)
    if name == "getitem":
        index = node.args[1]
        constant = all(each.op == "get_attr" for each in node.all_input_nodes[1:])
        return constant and isinstance(index, tuple) and index[:1] == (slice(None),)
    return node.op in ("placeholder", "output") or name in _OPERATIONS


def _is_known(layer: nn.Module, output: Tensor) -> bool:
    if isinstance(layer, nn.Softmax | nn.LogSoftmax) and layer.dim not in (1, -1):
        return False
    if isinstance(layer, nn.ZeroPad2d) and len(layer.padding) >= 2 * output.dim():
        return False
    return made_of(layer, _LAYERS) and not uses_batch_statistics(layer)
