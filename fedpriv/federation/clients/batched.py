"""Honest clients, of whom the small ones are trained together."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property

from fedpriv.federation.clients.base import KEEP_MODEL, Download, Reply
from fedpriv.federation.clients.sequential import SequentialClients
from fedpriv.federation.instructions import as_instructed, learning_rate_in
from fedpriv.mechanisms import NonFiniteError, Upload, apply_defences
from fedpriv.models.stacks import dense_stack
from fedpriv.streams import Streams
from fedpriv.tasks.losses import UserLoss
from fedpriv.training.batched import BatchedTrainer, Shape

_SMALLEST_COHORT = 8


class BatchedClients(SequentialClients):
    """Gives the replies of `SequentialClients`, to rounding. Other turns are taken alone.

    Whether a turn is batched depends on the experiment and on that turn, never on its group.
    """

    def train(self, downloads: Sequence[Download]) -> Iterator[Reply]:
        alike: dict[tuple[Shape, Hashable], list[Download]] = defaultdict(list)
        for download in downloads:
            if shape := self.shape_of(download):
                alike[shape, _instructions(download)].append(download)
        streams = {each: self._streams_of(each) for group in alike.values() for each in group}
        updates: dict[Download, Upload] = {}
        for (shape, _), group in alike.items():
            updates.update(zip(group, self._train_together(group, shape, streams), strict=True))
        for download in downloads:
            update = updates.pop(download, None)
            if update is not None and _is_finite(update):
                yield self._defended(download, update, streams[download])
            else:  # a turn that diverged is taken again, for the error that names the cause
                yield self._take_turn(download)

    def shape_of(self, download: Download) -> Shape | None:
        """The shape in which this turn is batched, or None if it is taken alone."""
        experiment, client, model = self.experiment, download.client, download.model
        if self._trainer is None or model is None or model.indices is not None:
            return None
        recipe = experiment.recipes[client]
        if recipe.dp_sgd or recipe.defence or isinstance(recipe.loss, UserLoss):
            return None
        if client in experiment.fixed_updates or client in experiment.gradient_canaries:
            return None
        if download.config.get(KEEP_MODEL):
            return None
        return self._trainer.shape(experiment.sizes[client], recipe.training)

    @cached_property
    def _trainer(self) -> BatchedTrainer | None:
        experiment, network = self.experiment, self.network
        if (
            type(self).local_update is not SequentialClients.local_update
            or experiment.traits.takes_turns
            or len(experiment.sizes) * experiment.strategy.fraction < _SMALLEST_COHORT
        ):
            return None
        stack = dense_stack(network.module, network.input_shape)
        return BatchedTrainer(network, stack, experiment.dataset.records) if stack else None

    def _train_together(
        self, group: list[Download], shape: Shape, streams: Mapping[Download, Streams]
    ) -> list[Upload]:
        experiment, first = self.experiment, group[0]
        assert self._trainer is not None
        return self._trainer.train(
            first.start(experiment.initial),
            [(experiment.split.rows[each.client], streams[each]) for each in group],
            shape,
            as_instructed(experiment.recipes[first.client], first.config),
            first.proximal_mu,
        )

    def _defended(self, download: Download, upload: Upload, streams: Streams) -> Reply:
        """Clipping and noise work on factors. Other steps, and the user's code, get a vector."""
        experiment = self.experiment
        recipe = experiment.recipes[download.client]
        if recipe.selective or recipe.transform or experiment.privacy.aggregator:
            upload, events = apply_defences(upload.dense(), recipe, streams)
        else:
            steps = recipe.upload_steps(upload.size)
            for step, _ in steps:
                upload = step(upload, streams)
            events = tuple(event for _, event in steps)
        return self._reply(download, upload, events, streams)


def _instructions(download: Download) -> Hashable:
    """Equal for turns with the same settings that start from one model, at one place in memory."""
    assert download.model is not None
    address = download.model.values.__array_interface__["data"][0]
    return address, learning_rate_in(download.config), download.proximal_mu


def _is_finite(update: Upload) -> bool:
    try:
        update.norm()
    except NonFiniteError:
        return False
    return True
