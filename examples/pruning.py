"""Withhold the weights whose gradients differ most between the client's own records."""

import torch

from fedpriv.mechanisms import Defence


class Pruning(Defence):
    def __init__(self, fraction=0.5, sample=32):
        self.fraction, self.sample = fraction, sample

    def protect(self, update, turn):
        x, y = turn.records  # this voids the guarantee of DP-SGD
        trained = {name: p for name, p in turn.model.named_parameters() if name in update}
        gradients = []
        for row in torch.randperm(len(y))[: self.sample, None]:
            loss = turn.loss(turn.model(x[row]), y[row]).sum()
            gradients.append(torch.autograd.grad(loss, [*trained.values()], materialize_grads=True))
        for name, of_records in zip(trained, zip(*gradients, strict=True), strict=True):
            spread = torch.stack(of_records).var(dim=0, correction=0).flatten()
            telling = spread.topk(round(self.fraction * len(spread))).indices
            update[name].view(-1)[telling] = 0
        return update
