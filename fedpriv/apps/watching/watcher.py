"""Follow a turn as the hooks report it, and cut it into releases.

Noise is drawn and added in ways without number. What it was added to shows in the first place
where the result is used: the optimizer's gradient, the model's weights, or the outgoing message.
That value is the release. A replay reads it there, and can put another in its place.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.apps.project import Project
from fedpriv.apps.watching.observations import (
    Batch,
    Draw,
    Kind,
    Mechanism,
    Observed,
    Orders,
    Release,
    Report,
)
from fedpriv.apps.watching.places import calling_place
from fedpriv.apps.watching.sources import Arrays, Selection, Sources
from fedpriv.streams import Streams

Values = Mapping[str, np.ndarray]

_READING = Streams.from_seed(0)


@dataclass
class _SinceRelease:
    """What has happened since the last release."""

    draws: list[Draw] = field(default_factory=list)
    draws_before_fetch: int | None = None
    """Later draws may augment the batch, and so are no evidence of a step that has ended."""
    expected: Mechanism | None = None
    batches: list[Batch] = field(default_factory=list)
    inputs: list[np.ndarray] = field(default_factory=list)
    gradients: int = 0


class Watcher:
    def __init__(self, project: Project, declared: Mechanism | None, *, is_server: bool) -> None:
        self._project, self._declared, self._is_server = project, declared, is_server
        self.sources, self.orders, self.seen = Sources(), Orders(), Observed()
        self.answers: dict[Any, float] = {}
        self.is_paused = False
        """The audit's own code is running."""
        self.is_busy = False
        """A fetch, a forward pass or a backward pass is running."""
        self.counts_clipped = False
        self.on_gradient: Callable[[nn.Module, np.ndarray], None] | None = None
        self.selections: dict[tuple[int, int], Selection] = {}
        self._arrays: dict[tuple[int, ...], Arrays] = {}
        self._numbered = 0
        self._kept: list[np.ndarray] = []
        self.begin()

    def obey(self, orders: Orders) -> None:
        self.orders = orders
        self.sources.change_known(orders.changes)

    def begin(self) -> None:
        """Start a turn."""
        self.seen, self._since = Observed(), _SinceRelease()
        self._fetched: list[Batch] = []
        self._forward: list[tuple[nn.Module, np.ndarray, np.ndarray]] = []
        self._weights: dict[int, Values] = {}
        self._before: dict[int, Values] = {}
        self._names: dict[int, str] = {}
        self._modules: list[nn.Module] = []
        self._generators = _global_states()
        self._drew_otherwise = False

    def finish(self) -> Observed:
        self.seen.has_unread_noise |= self._drew_otherwise or self._generators != _global_states()
        self.seen.answers = self.answers
        return self.seen

    def owns(self, file: str) -> bool:
        return self._project.owns(file)

    def place(self) -> str:
        return calling_place(self._project)

    @contextmanager
    def busy(self) -> Iterator[None]:
        before, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = before

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Run the app's code for the audit's own ends, without a trace in its generators."""
        before, self.is_paused = self.is_paused, True
        try:
            with self.busy(), _READING.as_global():
                yield
        finally:
            self.is_paused = before

    def answer(self, question: str, compute: Callable[[], float]) -> float:
        """Opacus's accountants take seconds, and every replay asks them the same."""
        if question not in self.answers:
            with self.busy():
                self.answers[question] = compute()
        return self.answers[question]

    def reported(self, report: Report) -> None:
        if not self.is_busy:
            self.seen.reports.append(report)

    # Records

    def select(self, dataset: Any, collate: Any = None) -> Selection | None:
        if self.is_paused or self._is_server:
            return None
        with self.paused():
            selection = self.sources.select(dataset, self.orders.changes, collate)
        if selection and len(selection.rows):
            if collate or selection.key not in self.selections:
                self.selections[selection.key] = selection
            if not self.seen.tables:
                self.discard_noise()
            self.seen.tables.append(selection.key)
            return selection
        return None

    def arrays_as_dataset(self, arrays: Sequence[Any]) -> Arrays:
        return self._arrays.setdefault(tuple(map(id, arrays)), Arrays(arrays))

    def fetched(self, batch: Batch) -> None:
        since, last = self._since, self._fetched[-1:]
        if since.draws_before_fetch is None:
            since.draws_before_fetch = len(since.draws)
        if last and not len(last[0].rows) and not since.draws:
            self.seen.skipped_empty = last[0].place
        if self._forward:  # The batches before went through a model, but gave no gradient.
            self._fetched, self._forward = [], []
        self._fetched.append(batch)
        self.seen.read.add(batch.source)
        self._generators, self._drew_otherwise = _global_states(), False

    # Training

    def forwarded(
        self, module: nn.Module, weights: Values, x: np.ndarray, hashes: np.ndarray
    ) -> None:
        if self._is_server:
            return
        since = self._since
        self._weights[id(module)] = weights
        if id(module) not in self._before:
            self._before[id(module)] = _copied(weights)
            self._modules.append(module)
            self._names |= {id(each): name for name, each in module.named_parameters()}
        since.draws = since.draws[: since.draws_before_fetch]
        if since.draws and (since.gradients or self.seen.releases):
            current, before = _joined(self._weights), _joined(self._before)
            if any(not np.array_equal(current[name], each) for name, each in before.items()):
                self._release("weights", current, before)
        sizes = {each.size for each in weights.values()}
        self.seen.has_unread_noise |= any(draw.size in sizes for draw in self._since.draws)
        self._since.draws, self._since.draws_before_fetch = [], None
        if torch.is_grad_enabled():
            self._forward.append((module, x, hashes))
        else:
            self._fetched = []

    def differentiated(self) -> None:
        since, seen = self._since, self.seen
        if self._forward:
            module, x, _ = self._forward[0]
            if self.on_gradient and x.size:
                self.on_gradient(module, x)
            since.inputs += [hashes for *_, hashes in self._forward]
            seen.inputs.update(*(hashes.tolist() for *_, hashes in self._forward))
        since.batches += self._fetched
        seen.trained_on += self._fetched
        self._fetched, self._forward = [], []
        since.gradients += 1
        seen.gradients += 1
        self._generators, self._drew_otherwise = _global_states(), False

    def name_buffers(self, reply: Values) -> None:
        """Flower's earlier API sends arrays without their names."""
        buffers = (each for module in self._modules for each in module.named_buffers())
        floats = {b.numpy(force=True).tobytes(): n for n, b in buffers if b.dtype == torch.float32}
        found = {name: floats.get(array.tobytes()) for name, array in reply.items() if floats}
        self.seen.buffers = {name: own for name, own in found.items() if own}

    def name_of(self, parameter: Tensor) -> str:
        return self._names.setdefault(id(parameter), f"parameter {len(self._names)}")

    def stepping(self, gradients: Values, optimizer: tuple[str, float]) -> None:
        self.seen.optimizer = optimizer
        if not self._is_server:
            self.seen.bare_steps += not self._release("gradient", gradients, None)

    # Noise

    def drew(self, draw: Draw) -> None:
        self._since.draws.append(draw)

    def drew_otherwise(self) -> None:
        self._drew_otherwise |= not self.is_busy

    def has_noise_from(self, file: str) -> bool:
        return any(draw.site[0] == file for draw in self._since.draws)

    def counted(self, value: float) -> float:
        """A single noised number. Adaptive clipping's count is a release, and so can be held."""
        if not self.counts_clipped:
            return value
        self.seen.count_sites.add(self._since.draws.pop().site)
        counts, held = self.seen.counts, self.orders.held_counts or ()
        counts.append(held[len(counts)] if len(counts) < len(held) else value)
        return counts[-1]

    def expect(self, mechanism: Mechanism) -> None:
        """A library says that the next release is of this mechanism."""
        self._since.expected = mechanism

    def sending(self, arrays: Values, received: Values | None = None) -> bool:
        """These arrays go out. Returns whether they are a release."""
        return self._release("message", arrays, received)

    def discard_noise(self) -> None:
        """What was drawn so far cannot have covered a record."""
        self._since.draws = []

    def _release(
        self, at: Literal["gradient", "weights", "message"], values: Values, start: Values | None
    ) -> bool:
        since, sizes = self._since, [each.size for each in values.values()]
        trained = sum(each.size for each in _joined(self._weights).values())
        draws = [draw for draw in since.draws if draw.size in (*sizes, sum(sizes), trained)]
        if not sizes or not (draws or since.expected):
            return False
        if at == "message" and not self.seen.gradients:  # A model without PyTorch's gradients.
            since.batches = self.seen.trained_on = self._fetched
        empty = [batch for batch in self._fetched[-1:] if not len(batch.rows) and at != "weights"]
        kind, declared = self._kind(at), self._declared
        release = Release(
            kind=kind,
            at=at,
            mechanism=since.expected or (declared if declared and declared.kind == kind else None),
            draws=draws,
            names=list(values),
            batches=since.batches or empty,
            inputs=np.concatenate([np.empty(0, np.int64), *since.inputs]),
        )
        self.seen.releases.append(release)
        if kind == self.orders.kind:
            self._keep_and_hold(release, list(values.values()), start)
        self._since = _SinceRelease()
        self._fetched = self._fetched[: len(self._fetched) - len(empty)]
        if at == "weights":
            self._before = {key: _copied(each) for key, each in self._weights.items()}
        return True

    def _kind(self, at: str) -> Kind:
        stated = self._since.expected or self._declared
        if self._is_server:
            return "central_dp"
        if stated and stated.kind != "central_dp":
            return stated.kind
        return "local_dp" if at == "message" and not self.seen.releases else "dp_sgd"

    def _keep_and_hold(
        self, release: Release, values: list[np.ndarray], start: Values | None
    ) -> None:
        orders, number = self.orders, self._numbered
        self._numbered += 1
        if number % orders.stride == 0 or release.at == "message":
            release.values = self._kept = [each.copy() for each in values]
            release.start = None if start is None else [each.copy() for each in start.values()]
            self._kept = (orders.held or {}).get(number, self._kept)
        else:
            release.draws = []
        if [each.shape for each in values] == [each.shape for each in self._kept]:
            for each, held in zip(values, self._kept, strict=True):
                np.copyto(each, held)


def _copied(values: Values) -> Values:
    return {name: each.copy() for name, each in values.items()}


def _joined(by_module: Mapping[int, Values]) -> dict[str, np.ndarray]:
    """The weights of all the modules, under distinct names."""
    joined: dict[str, np.ndarray] = {}
    for number, weights in enumerate(by_module.values()):
        joined |= {f"{number}.{name}" if name in joined else name: w for name, w in weights.items()}
    return joined


def _global_states() -> tuple[Any, ...]:
    """Enough of each global generator's state to tell that it has been used."""
    legacy: Any = np.random.get_state()
    python = random.getstate()[1]
    with torch._C._DisableFuncTorch():
        own = torch.get_rng_state().numpy().tobytes()
    return own, legacy[1][0], legacy[2], python[0], python[-1]
