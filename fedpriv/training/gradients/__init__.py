"""The ways of computing a batch's clipped or plain sum of gradients."""
