"""Top-k sparsification with error feedback: what is not sent now is added to the next update."""

import torch

from fedpriv.mechanisms import Defence


class TopK(Defence):
    def __init__(self, fraction=0.1):
        self.fraction = fraction

    def protect(self, update, turn):
        upload = {}
        for name, change in update.items():
            total = (change + turn.state.get(name, 0)).flatten()
            largest = total.abs().topk(max(1, round(self.fraction * len(total)))).indices
            sent = torch.zeros_like(total)
            sent[largest] = total[largest]
            upload[name] = sent.view_as(change)
            turn.state[name] = (total - sent).view_as(change)
        return upload
