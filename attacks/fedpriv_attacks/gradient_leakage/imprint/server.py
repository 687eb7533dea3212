"""The server of the imprint attack: it sends each round's weights, and reads what comes back."""

import math

import numpy as np

from fedpriv.threat import Dispatch, NoGuess, Response, Update, View
from fedpriv.threat.isolation import mixed_with
from fedpriv.threat.reconstruction import ReconstructionGuess
from fedpriv_attacks.gradient_leakage.imprint.circuit import Circuit
from fedpriv_attacks.gradient_leakage.imprint.code_search import CodeSearch
from fedpriv_attacks.gradient_leakage.imprint.codes import CodedFeatures
from fedpriv_attacks.gradient_leakage.imprint.readings import Readings, group_by_record
from fedpriv_attacks.gradient_leakage.imprint.search import Plan, Search
from fedpriv_attacks.gradient_leakage.imprint.solving import solve_records
from fedpriv_attacks.gradient_leakage.mixture import gradient_part
from fedpriv_attacks.tampering.features import Features
from fedpriv_attacks.tampering.head import find_head
from fedpriv_attacks.tampering.protocol import client_noise, decoded, sample_of

_WEAK_NOISE = 0.03
"""30 dB is an error of 0.03 of the range. Where the noise is a smaller share than that of all that
a record can add to the uploads, weights that suit the noise might copy it."""


class ImprintServer:
    """It calls only the clients that it is after, so it runs inside `Isolating`."""

    def __init__(self, view: View, rounds: int) -> None:
        self._view, setting = view, view.setting
        self._rounds = min(rounds, setting.rounds)
        head, sample = find_head(view.network), sample_of(view)
        assert head is not None
        honest = [c for c in range(len(setting.client_sizes)) if c not in setting.attackers]
        self._targets = honest if setting.victim is None else [setting.victim]
        sources = [[each] for each in self._targets]
        if not setting.sees_each_upload:
            sources = [self._targets + mixed_with(setting, set(self._targets))]
        held = max(sum(setting.client_sizes[each] for each in clients) for clients in sources)
        front = view.network, head, sample.x, view.streams.child("filters")
        coded = CodedFeatures.if_possible(*front, records=held)
        self._features = coded or Features(*front)
        circuit = Circuit(setting, self._features, sample, view.network.task)
        self._searches: dict[int, Search | CodeSearch] = {}
        for clients in sources:
            streams = view.streams.child("bins", clients[0])
            self._searches |= dict.fromkeys(
                clients,
                CodeSearch(circuit, coded)
                if coded
                else Search(circuit, clients, self._rounds, streams),
            )
        self._plans: dict[Search | CodeSearch, Plan] = {}

    def dispatch(self, round_number: int) -> Dispatch | None:
        if round_number > self._rounds:
            return None
        searches = list(dict.fromkeys(self._searches.values()))
        if self._view.setting.privacy.same_model_check:
            leader = searches[round_number % len(searches)]
            alike = (each for each in searches if each.can_read_plans_of(leader))
            self._plans = dict.fromkeys(alike, leader.plan())
        else:
            self._plans = {each: each.plan() for each in searches}
        plans = {each: self._plans.get(self._searches[each]) for each in self._targets}
        return Dispatch({client: plan.weights for client, plan in plans.items() if plan})

    def receive(self, response: Response) -> None:
        setting = self._view.setting
        for sighting in response.sightings:
            client = sighting.clients[0]
            search = self._searches[client]
            plan, change = self._plans[search], decoded(self._view, sighting)
            if self._features.head.activation.kind != "kinked":
                # Only here are the weights large enough for their decay to matter.
                update = Update(round=1, start=plan.weights, change=change, contributors=None)
                change = gradient_part(update, setting)
            weight = setting.aggregator.weight(setting.client_sizes[client])
            factor = weight / response.shares.get(client, 1.0)
            search.read(plan, change.astype(np.float64) * factor, sighting.clients)

    def guess(self, most: int) -> ReconstructionGuess | NoGuess:
        setting, features = self._view.setting, self._features
        searches = dict.fromkeys(self._searches.values())
        parts = [part for each in searches for part in each.readings() if len(part.doubts)]
        if not parts:
            return NoGuess("No upload changed the units that were to record it.")
        readings = Readings.join(parts)
        # Two rows of a table may differ in one number only.
        tolerance = 0.02 if setting.is_image else 1e-3
        groups = group_by_record(readings, features, tolerance, self._view.streams.numpy("sketch"))
        notes = [f"The server picked the weights in {self._rounds:,} of the rounds."]
        if features.are_records:
            records = readings.features[[group[0] for group in groups[:most]]]
        else:
            records = solve_records(readings, groups, features, most, is_image=setting.is_image)
        doubt = None
        if client_noise(setting) < _WEAK_NOISE * math.sqrt(self._rounds):
            doubt = "The clients add little or no noise, so other weights may copy their records."
        if self._rounds < features.sets_needed:
            notes.append(f"On this model it needs {features.sets_needed} rounds to read a record.")
            doubt = doubt or "It had too few rounds. Raise rounds."
        records = records.astype(np.float32).reshape(-1, *setting.input_shape)
        return ReconstructionGuess(records=records, notes=tuple(notes), doubt=doubt)
