"""The audit: worst-case canaries that bound ε from below, in one run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from fedpriv.errors import InputError
from fedpriv.threat import (
    OBSERVERS,
    Attack,
    AttackOptions,
    Network,
    NoGuess,
    NonNegative,
    Observer,
    Records,
    Setting,
    Streams,
    Threat,
    View,
    Watch,
)
from fedpriv.threat.audit import (
    AuditGuess,
    AuditQuestion,
    ClientAuditQuestion,
    GradientAuditQuestion,
    InputAuditQuestion,
    InputChallenge,
    SpikeChallenge,
    Spikes,
)
from fedpriv_attacks.audit.decoding import with_decoded_uploads
from fedpriv_attacks.audit.inputs import guess_inputs, mislabel
from fedpriv_attacks.audit.planting import discount_loud, quiet_coordinates
from fedpriv_attacks.audit.spikes import guess_clients, guess_gradients

_DEFAULT_CANARIES = {"gradient": 20_000, "input": 1000, "client": 500}
_DEFAULT_VALUES_KEPT = 20_000_000
# In clip norms. A sound mechanism cuts a spike down to one, and a missing clip shows at once.
_OVERSHOOT = 100


class AuditOptions(AttackOptions):
    unit: Literal["record", "person", "participant"] | None = None
    """Whose ε to audit. By default that of the unit which DP-SGD clips, unless the method is
    `client`."""
    canaries: Annotated[int, Field(ge=20, le=1_000_000)] | None = None
    """How many, each with a fair coin. By default up to 20,000 gradients, 1,000 inputs or 500
    clients."""
    claimed_epsilon: NonNegative | None = None
    """An ε that you claim for this unit and observer. The run exits 3 if the audit refutes it."""


class Audit(Attack):
    """Plant worst-case canaries, and bound ε from below by how well they can be told."""

    Options = AuditOptions
    methods: ClassVar[Mapping[str, tuple[Observer, ...]]] = dict.fromkeys(
        _DEFAULT_CANARIES, OBSERVERS
    )

    def __init__(self, *, observer: Observer, method: str | None, options: AuditOptions) -> None:
        for_record = "input" if Threat.of(observer, 0).is_public else "gradient"
        method = method or ("client" if options.unit == "participant" else for_record)
        unit = "participant" if method == "client" else "record"
        if options.unit and (options.unit == "participant") != (unit == "participant"):
            raise InputError(
                f"method: {method} audits a {unit}, but unit is {options.unit}. Remove one of them."
            )
        super().__init__(observer=observer, method=method, options=options)
        self._canaries = options.canaries or _DEFAULT_CANARIES[method]

    def question(self) -> AuditQuestion:
        claimed = self.options.claimed_epsilon
        if self.method == "input":
            return InputAuditQuestion(
                canaries=self._canaries,
                exact=self.options.canaries is not None,
                plant=self._mislabel,
                claimed_epsilon=claimed,
            )
        kind = ClientAuditQuestion if self.method == "client" else GradientAuditQuestion
        # A question about all clients has no victim, and then gets every upload.
        return kind(watch=Watch(uploads="victim"), plant=self._plant, claimed_epsilon=claimed)

    def check(self, setting: Setting, network: Network) -> None:
        if self.options.unit == "person" and not setting.privacy.clips_persons:
            raise InputError(
                "unit: person audits DP-SGD that clips persons. Set privacy.dp_sgd.unit: person, "
                "or use unit: record."
            )
        self._task = network.task

    def guess(self, view: View, challenge: Any) -> AuditGuess | NoGuess:
        if isinstance(challenge, InputChallenge):
            return guess_inputs(view, challenge)
        assert isinstance(challenge, SpikeChallenge)
        view = with_decoded_uploads(view, challenge.spikes)
        guess = guess_clients(view, challenge) if self.method == "client" else guess_gradients(view)
        if isinstance(guess, NoGuess):
            return guess
        return replace(guess, scores=discount_loud(guess.scores))

    def _mislabel(self, setting: Setting, originals: Records, streams: Streams) -> Records:
        return mislabel(self._task, setting, originals, streams)

    def _plant(
        self, setting: Setting, network: Network, probe: Records, streams: Streams
    ) -> Spikes:
        room, count = network.trained_size, self._canaries
        if self.options.canaries is None:
            count = min(count, room, max(_DEFAULT_VALUES_KEPT // max(setting.rounds, 1), 20))
        elif count > room:
            raise InputError(
                f"canaries: each of the {count:,} needs a parameter of its own, and the model "
                f"trains {room:,}. Use fewer, or a larger model."
            )
        coordinates = quiet_coordinates(network, probe, count, streams)
        clipping = setting.privacy.client_dp if self.method == "client" else setting.privacy.dp_sgd
        height = _OVERSHOOT * clipping.clip_norm if clipping else 10.0
        # Training moves against a gradient, so either way heads raises the coordinate.
        return Spikes(
            coordinates=coordinates, height=height if self.method == "client" else -height
        )
