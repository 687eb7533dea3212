import random

import numpy as np
import torch

from fedpriv.streams import Streams


def test_equal_keys_repeat_whatever_the_global_seed():
    draws = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        streams = Streams.from_seed(7).child("client", 3)
        draws.append((torch.rand(3, generator=streams.torch()).tolist(), streams.numpy().random()))
    assert draws[0] == draws[1]


def test_labels_cannot_run_together():
    root = Streams.from_seed(0)
    paths = [(1, 23), (12, 3), ("1", 23), (123,), ("a", "b"), ("ab",), ()]
    assert len({root.child(*path).key for path in paths}) == len(paths)


def test_a_torch_generator_has_its_whole_state_from_the_key():
    first, second = (Streams.from_seed(0).torch(label).get_state() for label in ("a", "b"))
    # 624 words of four bytes, which a 32-bit seed would fill by one public recurrence.
    assert (first != second).sum() > 2400
    assert Streams.from_seed(0).torch().initial_seed() == 0
    draws = torch.rand(100_000, generator=Streams.from_seed(0).torch())
    assert abs(draws.mean() - 0.5) < 5 * (1 / 12 / len(draws)) ** 0.5


def test_global_generators_are_stood_in_for_and_restored():
    def draw():
        return random.random(), np.random.random(), torch.rand(1).item()

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seed()
    undisturbed = draw()
    seed()
    with Streams.from_seed(0).as_global():
        inside = draw()
    assert draw() == undisturbed != inside
    with Streams.from_seed(0).as_global():
        assert draw() == inside
