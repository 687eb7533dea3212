"""Defences, and a model, as a user would write them."""

import torch
from torch import nn

from fedpriv.mechanisms import Defence


def normalised(shape, classes):
    return nn.Sequential(
        nn.Linear(shape[0], 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, classes)
    )


def each(function, layers):
    return {name: function(values) for name, values in layers.items()}


class Flip(Defence):
    def protect(self, update, turn):
        return each(torch.neg, update)

    def decode(self, upload, round, client):
        return each(torch.neg, upload)


class Permute(Defence):
    """The order is public, and may follow the round or the client."""

    def __init__(self, by=()):
        self.by = by

    def order(self, values, round, client):
        seed = 1000 * round() if "round" in self.by else 0
        seed += client() if "client" in self.by else 0
        return torch.randperm(values.numel(), generator=torch.Generator().manual_seed(seed))

    def protect(self, update, turn):
        keys = (lambda: turn.round, lambda: turn.client)
        return each(lambda v: v.flatten()[self.order(v, *keys)].view_as(v), update)

    def decode(self, upload, round, client):
        keys = (lambda: round, lambda: client)
        return each(lambda v: v.flatten()[self.order(v, *keys).argsort()].view_as(v), upload)


class RandomSigns(Defence):
    def __init__(self):
        self.signs = torch.randn(10_000).sign()

    def protect(self, update, turn):
        return each(lambda values: values * self.signs[: values.numel()].view_as(values), update)

    def decode(self, upload, round, client):
        return self.protect(upload, None)


class Scramble(Permute):
    decode = Defence.decode


class Cube(Defence):
    def protect(self, update, turn):
        return each(lambda values: values**3, update)

    def decode(self, upload, round, client):
        return each(lambda values: values.sign() * values.abs() ** (1 / 3), upload)


class Scale(Defence):
    def __init__(self, client=1.0, server=1.0):
        self.client, self.server = client, server

    def protect(self, update, turn):
        return each(lambda values: self.client * values, update)

    def decode(self, upload, round, client):
        return each(lambda values: self.server * values, upload)


class DroppedLater(Defence):
    def decode(self, upload, round, client):
        return upload if round == 1 else each(torch.zeros_like, upload)


class Zeros(Defence):
    """It sends nothing, but takes an attribute of the turn first."""

    def __init__(self, takes="loss", from_round=None, if_large=False):
        self.takes, self.from_round, self.if_large = takes, from_round, if_large

    def protect(self, update, turn):
        is_due = self.from_round is None or turn.round >= self.from_round
        if is_due and (not self.if_large or max(v.abs().max() for v in update.values()) > 0.1):
            getattr(turn, self.takes)
        return each(torch.zeros_like, update)


def _labels(shown):
    return shown.records[1]


class ReadsRarely(Defence):
    def protect(self, update, turn):
        if max(values.abs().max() for values in update.values()) > 0.1:
            _labels(turn)
        return update


class NamesAnOption(Defence):
    def __init__(self):
        self.records = 3

    def protect(self, update, turn):
        return each(lambda values: values / self.records, update)


class TrainsAgain(Defence):
    def protect(self, update, turn):
        return turn.train()


class TrainsAsUsual(Defence):
    def train(self, turn):
        return turn.train()


class OwnLoop(Defence):
    def train(self, turn):
        model, (x, y) = turn.model.train(), turn.records
        turn.loss(model(x), y).mean().backward()
        for parameter in model.parameters():
            parameter.data -= 0.1 * parameter.grad
        return model


class HalfTheLoss(Defence):
    def train(self, turn):
        return turn.train(turn.records, lambda outputs, targets: turn.loss(outputs, targets) / 2)


class KeepsTheHead(Defence):
    def local_layers(self, model):
        return list(dict(model.named_parameters()))[-2:]


class Counts(Defence):
    """It uploads how many turns it has had, and what it is told."""

    def protect(self, update, turn):
        turn.state["turns"] = [*turn.state.get("turns", []), turn.round]
        value = len(turn.state["turns"]) + 10 * turn.client
        return each(lambda values: torch.full_like(values, value), update)


class NoisyFeedback(Defence):
    def local_layers(self, model):
        return ["1"]

    def protect(self, update, turn):
        for name, values in update.items():
            kept = turn.state.get(name, 0) + values * torch.rand_like(values)
            update[name], turn.state[name] = -kept / 2, kept / 2
        return update

    def decode(self, upload, round, client):
        return each(torch.neg, upload)
