"""A client's local training, with or without DP-SGD."""
