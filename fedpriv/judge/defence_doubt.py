"""Whether a low score is to the credit of `privacy.defence`.

The attacks adapt to a defence as to a fixed function of the update. One that is more than that
earns nothing, unless the server undoes it in every round.
"""

from collections.abc import Collection
from functools import partial
from weakref import WeakKeyDictionary

from fedpriv.errors import RunError
from fedpriv.judge.case import Case
from fedpriv.judge.transform_doubt import transform_doubt
from fedpriv.mechanisms import Upload
from fedpriv.mechanisms.defence import LoadedDefence
from fedpriv.threat.decoding import decoder_for
from fedpriv.threat.decoding.blackbox import relative_error
from fedpriv.threat.decoding.simulation import as_transform, transform_input

_ROUNDING = 1e-5

_BEYOND_THE_ATTACKS = {
    "records": "reads the records, so an upload may tell of them in ways of its own",
    "state": "carries state between rounds, so what it withholds may be sent later",
    "weights": "depends on the model's weights",
    "size": "depends on the client's record count",
}
_TRAINS = "changes local training, whereas the attack expects the scenario's"
_KEEPS_LAYERS = "keeps layers local, which the attack does not estimate"
_VARIES = "differs between rounds or clients, and the server does not undo it exactly"
_DECODES_LESS = "is not undone exactly by its decode, so the models may hold more than was read"
_BEFORE_OTHERS = "recodes the update before it is clipped, noised or thinned"

_trials: WeakKeyDictionary[LoadedDefence, dict[int, tuple[set[str], bool]]] = WeakKeyDictionary()


def own_defence_doubt(case: Case) -> str | None:
    """Why the defence has not earned a low score from an attack that adapts to it."""
    if cause := _cause(case):
        return f"privacy.defence {cause}. An attack that is written for it may learn more."
    return transform_doubt(case)


def _cause(case: Case) -> str | None:
    setting, victim = case.setting, case.setting.victim or 0
    recipe, defence = setting.victim_recipe, setting.victim_recipe.defence
    assert defence is not None
    if defence.trains:
        return _TRAINS
    if defence.local:
        return _KEEPS_LAYERS
    if cause := _unfollowed(defence.uses):
        return cause
    known = _trials.setdefault(defence, {})
    if victim not in known:
        try:
            known[victim] = _tried_on_real_updates(case, defence)
        except RunError:
            return "failed when the judge tried it"
    uses, is_undone = known[victim]
    if cause := _unfollowed(uses):
        return cause
    if not is_undone and uses & {"round", "client"}:
        return _VARIES
    if not is_undone and defence.decodes and not setting.sees_each_upload:
        return _DECODES_LESS
    decoder = decoder_for(setting, case.network, case.experiment.initial)
    assert decoder is not None
    # The trial of a transform does not include later steps, which a decoder could magnify.
    has_later_steps = recipe.client_dp or recipe.selective or setting.aggregator.clips_uploads
    return _BEFORE_OTHERS if has_later_steps and not decoder.is_as_sent else None


def _unfollowed(uses: Collection[str]) -> str | None:
    return next((cause for name, cause in _BEYOND_THE_ATTACKS.items() if name in uses), None)


def _tried_on_real_updates(case: Case, defence: LoadedDefence) -> tuple[set[str], bool]:
    """What it uses of a turn, since a real update may take a branch that made-up ones did not, and
    whether the server undoes it in every round and for every client."""
    setting, initial, streams = case.setting, case.experiment.initial, case.streams.child("defence")
    victim, recipe, uses = setting.victim or 0, setting.victim_recipe, set(defence.uses)
    records = case.experiment.records_of(victim)
    update = transform_input(case.network.clone(), initial, records, recipe, streams)
    at_turn = partial(as_transform, case.network, initial, records, recipe, streams, uses=uses)

    def is_undone(client: int, number: int) -> bool:
        upload = at_turn(client=client, round_number=number).of(update, streams)
        decoded = defence.decode(Upload.whole(upload), number, client)
        return relative_error(decoded.dense(), update) < _ROUNDING

    turns = [(victim, number) for number in range(1, max(setting.rounds, 1) + 1)]
    turns += [(client, 1) for client in range(len(setting.client_sizes))]
    return uses, all(is_undone(*each) for each in turns)
