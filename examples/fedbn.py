"""FedBN: each client keeps its own BatchNorm layers, with their running statistics."""

from torch import nn

from fedpriv.mechanisms import Defence


class FedBN(Defence):
    def local_layers(self, model):
        kinds = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
        return [name for name, layer in model.named_modules() if isinstance(layer, kinds)]
