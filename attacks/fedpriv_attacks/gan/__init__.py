"""The GAN attack (Hitaj, Ateniese and Pérez-Cruz 2017): the shared model is the discriminator."""

from functools import partial

import numpy as np

from fedpriv.errors import InputError
from fedpriv.threat import Attack, Network, NoGuess, Setting, View, Watch, received_uploads
from fedpriv.threat.class_inference import ClassChallenge, ClassGuess, ClassQuestion
from fedpriv_attacks.gan.options import GanOptions
from fedpriv_attacks.gan.participant import Participant
from fedpriv_attacks.trials import require_input_gradient

_LEAST_TURNS = 3
_MOST_VALUES = 20_000_000


class Gan(Attack):
    """Make the victim reveal what a class looks like, by uploading fakes of it."""

    Options = GanOptions
    observers = ("participant", "server")

    def question(self) -> ClassQuestion:
        return ClassQuestion(
            watch=Watch(uploads="all") if self.threat.server and self.options.tripwire else Watch(),
            target_class=self.options.target_class,
            victim_records=self.options.victim_records,
            adversary=partial(Participant, self.options),
        )

    def check(self, setting: Setting, network: Network) -> None:
        if not setting.attackers:
            raise InputError(
                "observer: gan uploads fakes, so the server needs a client that works for it. "
                "List one, as in `attacker: [1]`, or use observer: participant."
            )
        if not setting.traits.shares_model:
            raise InputError(
                f"name: gan needs a shared model, and {setting.strategy.title} has none. Remove it."
            )
        if setting.rounds < _LEAST_TURNS:
            raise InputError(
                f"name: gan acts during training, and needs {_LEAST_TURNS} rounds or more. "
                "Raise rounds, or remove the attack."
            )
        images = self.options.generators * self.options.samples
        if images * np.prod(setting.input_shape) > _MOST_VALUES:
            raise InputError(
                f"generators: {images:,} samples of this size hold more than {_MOST_VALUES:,} "
                "values. Lower generators or samples, or use smaller images."
            )
        if setting.is_image:  # The game refuses other data, with the better reason.
            require_input_gradient(network, "name: gan", "Remove the attack.")

    def guess(self, view: View, challenge: ClassChallenge) -> ClassGuess | NoGuess:
        participant = challenge.adversary
        assert isinstance(participant, Participant)
        if participant.turns < _LEAST_TURNS:
            return NoGuess(
                f"The attacker had {participant.turns} turns, and needs {_LEAST_TURNS}. "
                "Raise rounds or strategy.fraction."
            )
        if view.setting.sees_each_upload:
            participant.read_uploads(received_uploads(view))
        notes: tuple[str, ...] = ()
        if reason := participant.no_wire_because:
            notes = (f"It ran in its published form, with no tripwire: {reason}.",)
        elif self.options.tripwire:
            notes = ("The attacker uploaded large weights, which a server could detect or clip.",)
        return ClassGuess(samples=participant.samples(), notes=notes)
