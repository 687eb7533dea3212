"""Control the app's entropy, note how it seeds its generators, and intercept its Gaussian noise.

A process's entropy comes from the audit's streams. So its forks draw alike, while a process with
other streams draws afresh, exactly as far as the app leaves its generators unseeded.
"""

import os
import random
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import torch

from fedpriv.apps.watching.observations import Draw, Seeding
from fedpriv.apps.watching.patching import around, stand_in
from fedpriv.apps.watching.places import calling_site
from fedpriv.apps.watching.watcher import Watcher
from fedpriv.streams import Streams

_FIRST_VALUES = 8
_OTHER_NOISE = ("laplace", "exponential", "geometric", "binomial", "uniform", "random")

Seeded = Callable[[Any], Seeding | None]
"""From a generator, or a library's name for its global one, to how the app seeded it."""


def watch_randomness(watcher: Watcher, streams: Streams) -> None:
    _supply_entropy(streams)
    seeded = _note_seeds(watcher)
    _intercept_torch(watcher, seeded)
    _intercept_numpy(watcher, seeded)


def _supply_entropy(streams: Streams) -> None:
    entropy = streams.numpy("system")
    random.seed(entropy.bytes(32))
    np.random.seed(np.frombuffer(entropy.bytes(32), dtype="<u4"))
    torch.set_rng_state(streams.torch("global").get_state())
    # `secrets`, `uuid` and NumPy's unseeded generators all read one of these two.
    os.urandom = random._urandom = entropy.bytes  # type: ignore[attr-defined]

    @around(random.Random, "seed")
    def seed(original: Any, self: random.Random, a: Any = None, version: int = 2) -> None:
        original(self, entropy.bytes(32) if a is None else a, version)

    random.seed = random._inst.seed


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


def _note_seeds(watcher: Watcher) -> Seeded:
    global_seeds: dict[str, Seeding | None] = {}

    def seeding(seed: Any) -> Seeding | None:
        if seed is None:
            return None
        return Seeding(int(seed) if isinstance(seed, Integral) else None, watcher.place())

    def note(name: str, seed: Any) -> None:
        if not watcher.is_paused:
            global_seeds[name] = seeding(seed)

    for owner in (torch, torch.random):

        @around(owner, "manual_seed")
        def manual_seed(original: Any, seed: Any) -> Any:
            note("torch", seed)
            return original(seed)

        @around(owner, "seed")
        def reseed(original: Any) -> int:
            note("torch", None)
            return torch.default_generator.manual_seed(_fresh_seed()).initial_seed()

        @around(owner, "set_rng_state")
        def restore(original: Any, state: Any) -> None:
            note("torch", None)  # as after `fork_rng`, when a seed inside it no longer counts
            original(state)

    @around(np.random, "set_state")
    def numpy_restore(original: Any, state: Any) -> None:
        note("numpy", None)
        original(state)

    @around(np.random, "seed")
    def numpy_seed(original: Any, seed: Any = None) -> None:
        note("numpy", seed)
        original(seed)

    base: Any = torch.Generator

    def built(self: Any, *args: Any, **kwargs: Any) -> None:
        self.seeding = seeding(self.initial_seed())  # PyTorch's constant, until it gets another

    def given(self: Any, seed: int) -> Any:
        self.seeding = seeding(seed)
        return base.manual_seed(self, seed)

    def freed(self: Any) -> int:
        self.seeding = None
        return base.manual_seed(self, _fresh_seed()).initial_seed()

    torch.Generator = stand_in(base, __init__=built, manual_seed=given, seed=freed)  # type: ignore[assignment, misc]

    @around(np.random, "default_rng")
    def default_rng(original: Any, seed: Any = None) -> Any:
        if isinstance(seed, np.random.Generator):
            return seed
        generator: Any = np.random.Generator(original(seed).bit_generator)
        generator.seeding = seeding(seed)
        return generator

    def seeded(generator: Any) -> Seeding | None:
        if isinstance(generator, str):
            return global_seeds.get(generator)
        return getattr(generator, "seeding", None)

    return seeded


def _drawn(watcher: Watcher, noise: Any, mean: Any, std: Any, seeding: Seeding | None) -> Any:
    """Tell the watcher of the noise, and return it as the orders want it."""
    site = calling_site()
    unit = np.asarray((noise - mean) / (std + 1e-38), dtype=np.float64).ravel()
    kept = unit if watcher.orders.kind else unit[:_FIRST_VALUES].copy()
    draw = Draw(site=site, place=watcher.place(), size=unit.size, values=kept, seeding=seeding)
    watcher.drew(draw)
    gain = watcher.orders.gains.get(site, 1)
    return noise if gain == 1 else mean + gain * (noise - mean)


def _intercept_torch(watcher: Watcher, seeded: Seeded) -> None:
    def intercept(owner: Any, name: str, first: int | None) -> None:
        """`first` is the position of the mean among the arguments, which the deviation follows."""

        @around(owner, name)
        def draw(original: Any, *args: Any, **kwargs: Any) -> Any:
            noise = original(*args, **kwargs)
            is_start = isinstance(noise, torch.nn.Parameter)  # a layer's first weights
            if watcher.is_busy or is_start or torch._C._are_functorch_transforms_active():
                return noise
            given = {} if first is None else dict(zip(("mean", "std"), args[first:], strict=False))
            mean, std = ({**given, **kwargs}.get(key, n) for n, key in enumerate(("mean", "std")))
            mean, std = (e.detach().numpy() if torch.is_tensor(e) else e for e in (mean, std))
            seeding = seeded(kwargs.get("generator") or "torch")
            values = noise.detach().double().numpy()
            if (wanted := _drawn(watcher, values, mean, std, seeding)) is not values:
                noise.detach().copy_(torch.as_tensor(wanted))
            return noise

    intercept(torch, "randn", None)
    intercept(torch, "randn_like", None)
    intercept(torch, "normal", 0)
    intercept(torch.Tensor, "normal_", 1)


def _intercept_numpy(watcher: Watcher, seeded: Seeded) -> None:
    def gaussian(name: str, generator: Any, noise: Any, args: Any, kwargs: Any) -> Any:
        if watcher.is_busy:
            return noise
        given = dict(zip(("loc", "scale"), args if name == "normal" else (), strict=False)) | kwargs
        wanted = _drawn(
            watcher, noise, given.get("loc", 0), given.get("scale", 1), seeded(generator)
        )
        return wanted.astype(noise.dtype) if np.ndim(noise) else watcher.counted(float(wanted))

    def function(name: str) -> None:
        @around(np.random, name)
        def draw(original: Any, *args: Any, **kwargs: Any) -> Any:
            return gaussian(name, "numpy", original(*args, **kwargs), args, kwargs)

    def method(base: type, name: str) -> Any:
        def draw(self: Any, *args: Any, **kwargs: Any) -> Any:
            noise = getattr(base, name)(self, *args, **kwargs)
            if name not in _OTHER_NOISE:
                return gaussian(name, self, noise, args, kwargs)
            watcher.drew_otherwise()
            return noise

        return draw

    names = ("normal", "standard_normal", "randn")
    for name in names:
        function(name)
    for base in (np.random.Generator, np.random.RandomState):
        methods = {n: method(base, n) for n in (*names, *_OTHER_NOISE) if hasattr(base, n)}
        setattr(np.random, base.__name__, stand_in(base, **methods))
