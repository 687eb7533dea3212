"""Transforms for the tests. Each function makes one from a size and a keyed generator."""

from functools import cache, reduce

import numpy as np
import torch
from flwr.app import Array
from flwr.serverapp.strategy import FedAvg
from scipy import fft, linalg


def _signs(size, key):
    return key.choice([-1.0, 1.0], size)


def _blocks(length):
    def make(size, key):
        rotation, whole = np.linalg.qr(key.normal(size=(length, length)))[0], size - size % length
        return lambda u: np.append(u[:whole].reshape(-1, length) @ rotation, u[whole:])

    return make


def _hadamard(size, key):
    """On the longest power of two that fits, as a Kronecker product of two small matrices."""
    bits = size.bit_length() - 1
    left, right = linalg.hadamard(1 << bits // 2), linalg.hadamard(1 << bits - bits // 2)
    return lambda u: np.append(
        left @ u[: 1 << bits].reshape(len(left), -1) @ right / 2 ** (bits / 2), u[1 << bits :]
    )


def _phases(size, key):
    turns = np.exp(2j * np.pi * key.random(size // 2 + 1))
    turns[[0, -1]] = 1
    return lambda u: fft.irfft(fft.rfft(u) * turns, size)


def _packed_fft(size, key):
    def pack(u):
        spectrum = fft.rfft(u, norm="ortho")
        return np.append(spectrum.real, spectrum.imag[1 : (size + 1) // 2])

    return pack


def _reflections(size, key):
    normals = np.linalg.qr(key.normal(size=(size, 5)))[0]
    return lambda u: u - 2 * normals @ (normals.T @ u)


def _on_mantissa(operation):
    def make(size, key):
        keys, mask = key.integers(1 << 23, size=size, dtype=np.uint32), np.uint32((1 << 23) - 1)

        def scramble(u):
            words = u.astype(np.float32).view(np.uint32)
            mixed = words & ~mask | operation(words & mask, keys) & mask
            return (mixed ^ keys << np.uint32(31)).view(np.float32)

        return scramble

    return make


def _with(draw, use):
    def make(size, key):
        drawn = draw(size, key)
        return lambda u: use(u, drawn)

    return make


def _plain(function):
    return lambda size, key: function


INVERTIBLE = {
    "negate": _plain(np.negative),
    "scale": _with(lambda size, key: 10 ** key.uniform(-3, 3), np.multiply),
    "offset": _with(lambda size, key: key.normal(0, 0.05, size), np.add),
    "flip": _with(_signs, np.multiply),
    "permute": _with(lambda size, key: key.permutation(size), np.take),
    "scales": _with(lambda size, key: 10 ** key.uniform(-1, 1, size), np.multiply),
    "cube": _plain(lambda u: u**3),
    "asinh": _plain(lambda u: np.arcsinh(300 * u) / 300),
    "exp": _plain(np.exp),
    "reverse": _plain(np.flip),
    "roll": _with(lambda size, key: key.integers(1, size), np.roll),
    "cumsum": _plain(np.cumsum),
    "diff": _plain(lambda u: np.diff(u, prepend=0)),
    "pairs": _blocks(2),
    "blocks": _blocks(48),
    "dct": _plain(lambda u: fft.dct(u, norm="ortho")),
    "hadamard": _hadamard,
    "phases": _phases,
    "fft": _packed_fft,
    "reflections": _reflections,
    "by_norm": _plain(lambda u: u / (0.1 + np.linalg.norm(u))),
    "xor": _on_mantissa(np.bitwise_xor),
    "add_bits": _on_mantissa(lambda words, keys: words * np.uint32(40_503) + keys),
}

OTHERS = {
    "same": _plain(lambda u: u),
    "zeros": _plain(np.zeros_like),
    "sign": _plain(lambda u: 1e-3 * np.sign(u)),
    "abs": _plain(np.abs),
    "top": _plain(lambda u: u * (np.abs(u) >= np.quantile(np.abs(u), 0.95))),
    "half": _plain(lambda u: u.astype(np.float16)),
    "faint_noise": _plain(lambda u: u + np.random.normal(0, 1e-9, len(u))),
    "loud_noise": _plain(lambda u: u + np.random.normal(0, 3, len(u))),
    "relative_noise": _plain(lambda u: u + np.random.normal(0, 30 * u.std(), len(u))),
    "keyed_noise": _plain(
        lambda u: u + np.random.default_rng(int(1e9 * abs(u.sum()))).normal(0, 3, len(u))
    ),
    "random_shift": _plain(lambda u: u + np.random.normal(0, 3)),
    "random_scale": _plain(lambda u: u * np.random.normal(0, 30)),
    "random_flip": _plain(lambda u: u * np.random.choice([-1, 1], len(u))),
    "half_noised": _plain(lambda u: u + np.random.normal(0, 3, len(u)) * (np.arange(len(u)) % 2)),
}


def invertible_names():
    return list(INVERTIBLE)


@cache
def _steps(names, size, key):
    makers = INVERTIBLE | OTHERS
    return [makers[name](size, np.random.default_rng([key, n])) for n, name in enumerate(names)]


def chain(names, key=0):
    """The named transforms in turn, in NumPy, so that nothing can differentiate them."""

    def transform(update):
        steps = _steps(tuple(names), len(update), key)
        result = reduce(lambda u, step: step(u), steps, update.numpy().astype(np.float64))
        return np.ascontiguousarray(result)

    return transform


@cache
def _rotation(size):
    return torch.linalg.qr(torch.randn(size, size, generator=torch.Generator().manual_seed(0)))[0]


def dense_rotation():
    return lambda update: _rotation(len(update)) @ update


def numpy_rotation():
    return lambda update: _rotation(len(update)).numpy() @ update.numpy()


def own_generator():
    """It gives another result when it is called again, but a client never does that."""
    generator = torch.Generator().manual_seed(0)
    return lambda update: update[torch.randperm(len(update), generator=generator)]


@cache
def _shuffles(size):
    key = np.random.default_rng(0)
    return [key.permutation(size) for _ in range(3)]


def three_layers():
    """A rotation that no decoder of ours can measure."""

    def transform(update):
        values = update.numpy()
        for order in _shuffles(len(values)):
            values = fft.dct(values[order], norm="ortho")
        return values * np.sqrt(1 + values**2)

    return transform


class UndoLayers(FedAvg):
    """A server that decodes each upload of `three_layers`."""

    def configure_train(self, server_round, arrays, config, grid):
        self.before = np.concatenate([each.numpy().ravel() for each in arrays.values()])
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        for reply in replies:
            arrays = next(iter(reply.content.array_records.values()))
            sent = np.concatenate([each.numpy().ravel() for each in arrays.values()])
            sent = sent.astype(np.float64) - self.before
            values = sent * np.sqrt(2 / (1 + np.sqrt(1 + 4 * sent**2)))
            for order in reversed(_shuffles(len(values))):
                values = fft.idct(values, norm="ortho")[np.argsort(order)]
            model = (self.before + values).astype(np.float32)
            for name, each in list(arrays.items()):
                part, model = np.split(model, [each.numpy().size])
                arrays[name] = Array(part.reshape(each.shape))
        return super().aggregate_train(server_round, replies)
