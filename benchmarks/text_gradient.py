"""Measure `span` for docs/text-attacks.md: python benchmarks/text_gradient.py [CASE ...]

Each case changes the scenario `text_in_gradients`. Only the victim trains, and its upload goes
straight to the attack, so the times are the attack's own. Exits with 1 if a target is missed.
"""

import argparse
import sys
import time
from dataclasses import replace

from fedpriv.data import Reserve
from fedpriv.experiments.from_scenario import dataset_of, experiment_on, split_for
from fedpriv.judge.texts.likeness import rouge_l, without_ends
from fedpriv.scenario import load_scenario
from fedpriv.threat import NoGuess, Sighting, Upload, View, train_locally
from fedpriv.threat.texts import text_ends
from fedpriv_attacks.gradient_leakage.span import read_texts


def batch(size, steps=1):
    return {
        "partition.records_per_client": size * steps,
        "training.batch_size": size,
        "training.steps": steps,
    }


LORA = {"model.train": "lora", "training.learning_rate": 0.05}
DISTILBERT = {
    "data.task": "classification",
    "model.pretrained": "distilbert/distilbert-base-uncased",
}
CASES = {
    "8": batch(8),
    "32": batch(32),
    "32-fast": batch(32) | {"training.learning_rate": 0.05},
    "dp": batch(8) | {"privacy.dp_sgd.target_epsilon": 8},
    "128": batch(128),
    "steps": batch(4, steps=2),
    "dropout": batch(8) | {"model.dropout": True},
    "adam": batch(8) | {"training.optimizer": "adam", "training.learning_rate": 5e-5},
    "lora": batch(8) | LORA,
    "lora-128": batch(4) | LORA | {"model.lora.rank": 128},
    "head": batch(8) | {"model.train": "head"},
    "distilbert": batch(4) | DISTILBERT,
}
TARGETS = {"8": (1.0, 1.0), "32": (0.9, 1.0), "dp": (0.0, 0.0)}
"""The least and the most share of the texts that may come back word for word."""


def attack(overrides, seed):
    """The victim's texts and the attack's guess, with the attack's CPU time."""
    scenario = load_scenario("text_in_gradients", {"seed": seed, **overrides})
    dataset = dataset_of(scenario)
    experiment = experiment_on(scenario, dataset, split_for(scenario, dataset, Reserve(), None)[0])
    network, start, records = experiment.network, experiment.initial, experiment.records_of(0)
    recipe, streams = experiment.recipes[0], experiment.streams
    update, _ = train_locally(network, start, records, recipe, streams.child("victim"))
    network.workspace.clear()
    view = View(
        setting=replace(experiment.setting(), observer="server", victim=0),
        network=network,
        initial=start,
        final=start,
        sightings=[Sighting(round=1, kind="upload", clients=(0,), vector=Upload.whole(update))],
        own_records=None,
        auxiliary=records.take([]),
        streams=streams.child("attack"),
        cache={},
    )
    began = time.process_time()
    guess = read_texts(view, len(records), 1, is_noised=recipe.adds_noise)
    return without_ends(records.x, *text_ends(network)), guess, network, time.process_time() - began


def measure(name, seed):
    """Print one line, and return the share of the texts that came back word for word."""
    texts, guess, network, seconds = attack(CASES[name], seed)
    title = f"{name}, seed {seed}, {(texts >= 0).sum()} tokens, {seconds:.0f} CPU-s:"
    if isinstance(guess, NoGuess):
        print(title, guess.reason, flush=True)
        return 0.0
    best = rouge_l(texts, without_ends(guess.records, *text_ends(network))).max(axis=1, initial=0)
    present, found = set(texts[texts >= 0].tolist()), set(guess.tokens.tolist())
    print(
        f"{title} {(best == 1).sum()} of {len(texts)} texts, ROUGE-L {best.mean():.2f}, "
        f"{len(present & found)} of {len(present)} different tokens among {len(found)} named.",
        guess.doubt or "",
        flush=True,
    )
    return float((best == 1).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[300, 301, 302])
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    missed = []
    for name in arguments.cases:
        least, most = TARGETS.get(name, (0.0, 1.0))
        shares = [measure(name, seed) for seed in arguments.seeds]
        missed += [name] * (not least <= min(shares) <= max(shares) <= most)
    if missed:
        sys.exit(f"Missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
