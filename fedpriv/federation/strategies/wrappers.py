"""Strategies that hold other strategies, such as Flower's wrappers for differential privacy."""

from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

CLIPS_AT_SERVER = (
    flower.DifferentialPrivacyServerSideFixedClipping,
    flower.DifferentialPrivacyServerSideAdaptiveClipping,
)
CLIPS_AT_CLIENTS = (
    flower.DifferentialPrivacyClientSideFixedClipping,
    flower.DifferentialPrivacyClientSideAdaptiveClipping,
)


def with_wrapped(strategy: Strategy) -> list[Strategy]:
    """The strategy, then those in its attributes and in their lists and dicts, at any depth."""
    found = [strategy]
    for holder in found:
        for value in vars(holder).values():
            items = list(value.values()) if isinstance(value, dict) else value
            for item in items if isinstance(items, list | tuple) else [items]:
                if isinstance(item, Strategy) and all(item is not each for each in found):
                    found.append(item)
    return found
