"""Load a `privacy.defence`, and try it on made-up records to learn what it does."""

from dataclasses import replace

import numpy as np

from fedpriv.accounting import Event
from fedpriv.errors import InputError, RunError, suggestion
from fedpriv.mechanisms.defence import Defence, LoadedDefence
from fedpriv.mechanisms.defence.loaded import HOOKS, running
from fedpriv.mechanisms.defence.reading import mentions_records
from fedpriv.mechanisms.recipes import Recipe
from fedpriv.mechanisms.upload import Upload
from fedpriv.models import Network, build_loss
from fedpriv.records import Records
from fedpriv.scenario.schema import PrivacyConfig, TrainingConfig
from fedpriv.streams import Streams
from fedpriv.training.defended import ClientTurn, Memory, Trained, train_defended
from fedpriv.usercode import load_factory

_STREAMS = Streams.from_seed(0).child("defence trial")
_LEAST_RECORDS = 64
_SPREAD = 8

_HIDDEN_STATE = (
    "privacy.defence: the same turn gave another result the second time. Keep what has to last in "
    "turn.state, not in an attribute or a global, and draw from the global generators of torch, "
    "numpy or random, which are seeded for each client and round."
)
_NOT_ON_SUMS = (
    "privacy.defence: under secure aggregation the server has only the mean of the uploads, and "
    "decode does not give the mean of the decoded uploads from it. Make decode affine and the "
    "same for all clients, or turn privacy.secure_aggregation off."
)


def load_defence(
    privacy: PrivacyConfig,
    training: TrainingConfig,
    network: Network,
    *,
    rounds: int,
    sizes: tuple[int, ...],
) -> LoadedDefence | None:
    """None without `privacy.defence`. Raises InputError for one that cannot be run soundly."""
    if (config := privacy.defence) is None:
        return None
    factory = load_factory(config.factory, "privacy.defence.factory")
    defence = LoadedDefence(factory=factory, options=config.options, slots=network.slots)
    try:
        own = defence.build()
        defence = replace(
            defence,
            hooks=_hooks(own),
            uses=frozenset({"records"} if mentions_records(own) else ()),
        )
        if "local_layers" in defence.hooks:
            defence = replace(defence, local=_local_layers(own, network))
        loss = build_loss(training.loss, task=network.task)
        trial = _Trial(
            network, Recipe(training=training, loss=loss, defence=defence), max(rounds, 1), sizes
        )
        memory: Memory = {}
        uses = trial.uses(memory)
        trial.refuse_hidden_state()
        is_undone = trial.is_undone()
        if privacy.secure_aggregation:
            trial.refuse_decoding_that_needs_each_upload()
    except RunError as error:
        raise InputError(f"{str(error).rstrip('.')} (in a trial on made-up records).") from error
    kept_bytes = sum(map(len, memory.values()))
    return replace(defence, uses=uses, is_undone=is_undone, kept_bytes=kept_bytes)


def _hooks(own: Defence) -> frozenset[str]:
    found = frozenset(
        name
        for name in HOOKS
        if getattr(getattr(own, name), "__func__", None) is not getattr(Defence, name)
    )
    if not found:
        raise InputError(
            f"privacy.defence: {type(own).__name__} would do nothing. Define one of its methods: "
            f"{', '.join(HOOKS)}."
        )
    return found


def _local_layers(own: Defence, network: Network) -> frozenset[str]:
    """The slots below the names that the defence gives. Tied weights go by any of their names."""
    module = network.clone().module
    with running("local_layers", _STREAMS):
        given = own.local_layers(module)
        names = [given] if isinstance(given, str) else [str(each) for each in given]
    tensors = dict(module.named_parameters(remove_duplicate=False))
    tensors |= dict(module.named_buffers(remove_duplicate=False))  # type: ignore[arg-type]
    known = {*tensors, *dict(module.named_modules(remove_duplicate=False))}
    for name in names:
        if name not in known:
            remedy = suggestion(name, tensors)
            raise InputError(f"privacy.defence: the model has no layer {name!r} to keep. {remedy}")
    prefixes = tuple(f"{name}." if name else "" for name in names)
    kept = {id(each) for name, each in tensors.items() if f"{name}.".startswith(prefixes)}
    local = frozenset(slot.name for slot in network.slots if id(tensors[slot.name]) in kept)
    if not local:
        raise InputError(
            "privacy.defence: local_layers names none of this model's trained layers, so it would "
            "keep nothing. Use a model that has such layers, or remove the method."
        )
    if len(local) == len(network.slots):
        raise InputError(
            "privacy.defence: local_layers keeps every layer, so nothing would be shared. Use "
            "strategy.name: standalone for that."
        )
    return local


class _Trial:
    def __init__(
        self, network: Network, recipe: Recipe, rounds: int, sizes: tuple[int, ...]
    ) -> None:
        assert recipe.defence is not None
        self._network, self._recipe, self._defence = network, recipe, recipe.defence
        self._rounds, self._last_client = rounds, len(sizes) - 1
        self._initial = network.weights.detach().cpu().numpy().copy()
        count = max(2, min(sizes[0], max(_LEAST_RECORDS, 2 * recipe.training.batch_size)))
        with _STREAMS.as_global("records"):
            x = network.task.probe_inputs(count, network.input_shape)
            self._records = Records(x.numpy(), network.task.probe_targets(count).numpy())

    def uses(self, memory: Memory) -> frozenset[str]:
        """What it reads of a turn: with and without state, and across the rounds and clients."""
        found = self._turn(1, 0, memory).uses | self._turn(min(2, self._rounds), 0, memory).uses
        for number in _spread(1, self._rounds) if "round" in found else ():
            found |= self._turn(number, 0, memory).uses
        for client in _spread(0, self._last_client) if "client" in found else ():
            found |= self._turn(self._rounds, client, {}).uses
        return found

    def is_undone(self) -> bool:
        defence = self._defence
        if not defence.decodes or defence.trains or defence.local:
            return False
        for number, client in ((1, 0), (self._rounds, self._last_client)):
            trained = self._turn(number, client, {})
            decoded = defence.decode(Upload.whole(trained.protected), number, client)
            if "state" in trained.uses or not _agree(decoded.dense(), trained.update):
                return False
        return True

    def refuse_hidden_state(self) -> None:
        """Such state would be lost, or reach other clients, or reach the server past the noise."""
        defence, other = self._defence, (self._rounds, self._last_client)
        first = self._turn(1, 0, {}).protected
        decoded = defence.decode(Upload.whole(first), 1, 0).dense()
        used = defence.build()
        self._turn(*other, {}, used, draw=1)
        decoded_again = defence.decode(Upload.whole(first), 1, 0).dense()
        again = self._turn(1, 0, {}, used).protected
        if not (_agree(first, again) and _agree(decoded, decoded_again)):
            raise InputError(_HIDDEN_STATE)

    def refuse_decoding_that_needs_each_upload(self) -> None:
        if not self._defence.decodes:
            return
        decode, clients, shares = self._defence.decode, (0, self._last_client), (0.3, 0.7)
        for number in {1, self._rounds}:
            uploads = [self._turn(number, c, {}, draw=n).protected for n, c in enumerate(clients)]
            apart = [
                decode(Upload.whole(upload), number, client).dense()
                for upload, client in zip(uploads, clients, strict=True)
            ]
            mean = np.average(uploads, axis=0, weights=shares).astype(np.float32)
            try:
                together = decode(Upload.whole(mean), number, None).dense()
            except RunError as error:
                raise InputError(f"{_NOT_ON_SUMS} For client=None: {error}") from error
            if not _agree(together, np.average(apart, axis=0, weights=shares), 1e-2):
                raise InputError(_NOT_ON_SUMS)

    def _turn(
        self, number: int, client: int, memory: Memory, used: Defence | None = None, draw: int = 0
    ) -> Trained:
        def made_up(start: np.ndarray, streams: Streams) -> tuple[np.ndarray, tuple[Event, ...]]:
            return streams.numpy(draw).standard_normal(len(start), dtype=np.float32) / 100, ()

        turn = ClientTurn(
            network=self._network,
            sent=self._initial,
            records=lambda: self._records,
            size=len(self._records),
            recipe=self._recipe,
            streams=_STREAMS.child(number, client),
            round=number,
            client=client,
            memory=memory,
        )
        return train_defended(turn, made_up, instance=used)


def _spread(first: int, last: int) -> list[int]:
    return sorted(set(np.linspace(first, last, _SPREAD).round().astype(int).tolist()))


def _agree(found: np.ndarray, wanted: np.ndarray, tolerance: float = 1e-5) -> bool:
    return bool(np.linalg.norm(found - wanted) <= tolerance * np.linalg.norm(wanted))
