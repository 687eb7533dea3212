"""Strategies as users write them. `build` makes one from an expression."""

import functools
import random
import time
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy.strategy_utils import sample_nodes


def build(source):
    return eval(source, globals() | vars(flower))


def mapped(function, *records):
    return ArrayRecord(
        {
            key: Array(np.asarray(function(*(each[key].numpy() for each in records))))
            for key in records[0]
        }
    )


class Delegating(flower.Strategy):
    def configure_train(self, *arguments):
        return self.get().configure_train(*arguments)

    def aggregate_train(self, *arguments):
        return self.get().aggregate_train(*arguments)

    def configure_evaluate(self, *arguments):
        return self.get().configure_evaluate(*arguments)

    def aggregate_evaluate(self, *arguments):
        return self.get().aggregate_evaluate(*arguments)

    def summary(self):
        pass


class InSlot(Delegating):
    __slots__ = ("inner",)

    def __init__(self, inner):
        self.inner = inner

    def get(self):
        return self.inner


class Box:
    def __init__(self, content):
        self.content = content


class InDepth(Delegating):
    def __init__(self, inner):
        self.parts = {"main": [Box((inner,))]}

    def get(self):
        return self.parts["main"][0].content[0]


class InPartial(Delegating):
    def __init__(self, inner):
        self.get = functools.partial(next, iter(lambda: inner, None))


def in_closure(inner):
    class InClosure(Delegating):
        def get(self):
            return inner

    return InClosure()


class Lazy(Delegating):
    """Builds what it wraps when it is first needed."""

    def __init__(self, source):
        self.source, self.inner = source, None

    def get(self):
        self.inner = self.inner or build(self.source)
        return self.inner


class Configuring(flower.FedAvg):
    def __init__(self, change, **options):
        super().__init__(**options)
        self.change = change

    def configure_train(self, server_round, arrays, config, grid):
        config.update(self.change(server_round, config))
        return super().configure_train(server_round, arrays, config, grid)


class Combining(flower.FedAvg):
    """`rule(updates, metrics, round)` gives one array's update."""

    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def configure_train(self, server_round, arrays, config, grid):
        self.before = arrays
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        contents = [reply.content for reply in replies]
        metrics = [content["metrics"] for content in contents]

        def combine(start, *models):
            return start + self.rule(np.stack(models) - start, metrics, server_round)

        return mapped(combine, self.before, *(each["arrays"] for each in contents)), None


def mean(updates, metrics, weight=lambda each: each["num-examples"]):
    return np.average(updates, axis=0, weights=[weight(each) for each in metrics])


class Counting(flower.FedAvg):
    """Keeps its count in the config alone."""

    def configure_train(self, server_round, arrays, config, grid):
        config["count"] = config.get("count", 0) + 1
        shrunk = mapped(lambda array: array * (1 - 0.1 * config["count"]), arrays)
        return super().configure_train(server_round, shrunk, config, grid)


class EveryOtherRound(flower.FedAvg):
    def aggregate_train(self, server_round, replies):
        return (None, None) if server_round % 2 else super().aggregate_train(server_round, replies)


class Picking(flower.FedAvg):
    def __init__(self, pick):
        super().__init__()
        self.pick = pick

    def configure_train(self, server_round, arrays, config, grid):
        content = RecordDict({"arrays": arrays, "config": config})
        return [Message(content, node, "train") for node in self.pick(grid, server_round)]


def at_random(grid, number):
    nodes = list(grid.get_node_ids())
    return random.sample(nodes, max(1, len(nodes) // 2))


def in_rotation(grid, number):
    nodes = sorted(grid.get_node_ids())
    return [nodes[number % len(nodes)]]


def as_the_tutorial(grid, number):
    return sample_nodes(grid, 2, max(2, len(list(grid.get_node_ids()))))[0]


def once_five_are_there(grid, number):
    while len(nodes := list(grid.get_node_ids())) < 5:
        time.sleep(1)
    return nodes


class WithControlVariates(flower.FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        content = RecordDict({"arrays": arrays, "variates": arrays, "config": config})
        return [Message(content, node, "train") for node in grid.get_node_ids()]


class Starting(flower.FedAvg):
    def __init__(self, before=None, after=None):
        super().__init__()
        self.before, self.after = before, after

    def start(self, grid, initial_arrays, **options):
        print("starting")
        config = ConfigRecord(self.before or {})
        result = super().start(grid, initial_arrays, train_config=config, **options)
        if self.after:
            result.arrays = mapped(self.after, result.arrays)
        return result


class Evaluating(flower.FedAvg):
    """`change(rate, metrics)` gives the next round's learning rate."""

    def __init__(self, change):
        super().__init__()
        self.change, self.rate = change, 0.1

    def configure_train(self, server_round, arrays, config, grid):
        config["lr"] = self.rate
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_evaluate(self, server_round, replies):
        metrics = super().aggregate_evaluate(server_round, replies)
        self.rate = self.change(self.rate, metrics)
        return metrics


class Saving(flower.FedAvg):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def aggregate_train(self, server_round, replies):
        print("saving")
        draft = Path(self.path + ".part")
        draft.write_text(str(server_round))
        draft.replace(self.path)
        return super().aggregate_train(server_round, replies)


class OwnNoise(flower.FedAvg):
    def __init__(self, generator):
        super().__init__()
        self.generator = generator

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        return mapped(lambda a: a + self.generator.normal(0, 0.01, a.shape), arrays), metrics


def legacy():
    from flwr.server.strategy import FedAvg

    return FedAvg()
