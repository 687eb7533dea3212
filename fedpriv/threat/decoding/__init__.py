"""Adapt to `privacy.transform` or `privacy.defence`: run it on simulated updates, and fit a
decoder for its uploads."""

from fedpriv.threat.decoding.decoder import Decoder, decoder_for

__all__ = ["Decoder", "decoder_for"]
