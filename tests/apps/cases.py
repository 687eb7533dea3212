"""The correct apps and the faulty ones, each with what an audit has to say of it."""

from dataclasses import dataclass, field

from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, SelfComposedDpEvent
from dp_accounting.pld import PLDAccountant
from small_apps import BY_HAND, DP_SGD, LOCAL_DP, NOISED_UPDATE, OPACUS, PLAIN


def reference(multiplier, steps, rate=1.0):
    """dp-accounting's ε at δ = 1e-5."""
    step = GaussianDpEvent(multiplier)
    event = SelfComposedDpEvent(PoissonSampledDpEvent(rate, step) if rate < 1 else step, steps)
    return PLDAccountant(value_discretization_interval=1e-3).compose(event).get_epsilon(1e-5)


@dataclass(frozen=True)
class Case:
    training: str
    edits: tuple = ()
    options: dict = field(default_factory=dict)
    spent: tuple = (1.5, 12, 1 / 6)
    """The arguments of `reference` for the ε that is claimed."""
    failed: str = ""
    words: str = ""
    """What the check that fails has to say."""


def after_training(*lines):
    return "    # After training.\n", "".join(f"    {line}\n" for line in lines)


def wrapped(side, rule, arguments, inner="FedAvg()"):
    wrapper = f"DifferentialPrivacy{side}Side{rule}Clipping"
    return "strategies.FedAvg()", f"strategies.{wrapper}(strategies.{inner}, {arguments})"


LEGACY = {"legacy": True}
CENTRAL = {"mechanism": "central_dp", "clip_norm": 0.1, "noise_multiplier": 2.0}
FIXED = "2.0, 0.1, 2"
SHUFFLED = "noise_multiplier=1.5,", "noise_multiplier=1.5, poisson_sampling=False,"
LOCAL_MOD = "mods=[]", "mods=[mod.LocalDpMod(0.1, 0.2, 0.5, 1e-5)]"
CLIPPED = "(CLIP / norms).clamp(max=1), grads[name])"
STEP_BY_HAND = (
    "        optimizer.step()\n",
    "        for each in model.parameters():\n            each.data -= 0.3 * each.grad\n",
)
NO_LOADER = (
    ("load_data(context).dataset.tensors", "make_records(context)"),
    ("import load_data\n\nCLIP", "import make_records\n\nCLIP"),
)
ONE_AT_A_TIME = (
    (
        BY_HAND[BY_HAND.index("    for _ in range(6)") : BY_HAND.index("        norms =")],
        """\
    sampler = opacus.utils.uniform_sampler.UniformWithReplacementSampler
    batches = list(sampler(num_samples=len(labels), sample_rate=RATE))
    for x, y in torch.utils.data.DataLoader(load_data(context).dataset, batch_sampler=batches):
        each = [
            torch.autograd.grad(cross_entropy(model(x[i]), y[i]), list(model.parameters()))
            for i in range(len(y))
        ]
        grads = dict(zip(dict(model.named_parameters()), map(torch.stack, zip(*each))))
""",
    ),
    ("import torch\nfrom torch.func", "import opacus\nimport torch\nfrom torch.func"),
)
OWN_SERVER_NOISE = (
    "    strategy = strategies.FedAvg()\n",
    """\
    import numpy as np

    class Noised(strategies.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            self.start_from, self.names = arrays.to_numpy_ndarrays(), list(arrays)
            return super().configure_train(server_round, arrays, config, grid)

        def aggregate_train(self, server_round, replies):
            from flwr.app import Array
            models = [each.content["arrays"].to_numpy_ndarrays() for each in replies]
            updates = [[a - b for a, b in zip(model, self.start_from)] for model in models]
            norms = [np.linalg.norm([np.linalg.norm(e) for e in update]) for update in updates]
            arrays = ArrayRecord()
            for i, (name, first) in enumerate(zip(self.names, self.start_from)):
                total = sum(e[i] * min(1, 0.1 / norm) for e, norm in zip(updates, norms))
                noised = total + np.random.normal(0, 2 * 0.1, first.shape)
                arrays[name] = Array((first + noised / 2).astype("float32"))
            return arrays, None

    strategy = Noised()
""",
)

OWN_DATASET = (
    (
        "def load_data(context, part=0):\n"
        "    return DataLoader(TensorDataset(*make_records(context, part))",
        """\
class Rows(torch.utils.data.Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return self.x[row], self.y[row]

def load_data(context, part=0):
    rows = Rows(*make_records(context, part))
    return DataLoader(rows""",
    ),
)

CORRECT = {
    "opacus": Case(OPACUS),
    "numpy_client": Case(OPACUS, options=LEGACY),
    "by_hand": Case(BY_HAND, options=DP_SGD),
}

VARIED = {
    "adam_and_dropout": Case(
        OPACUS, (("optim.SGD", "optim.Adam"), ("nn.ReLU(),", "nn.ReLU(), nn.Dropout(0.3),"))
    ),
    "ghost_clipping": Case(
        OPACUS,
        (
            (
                "model, optimizer, loader = engine",
                "model, optimizer, cross_entropy, loader = engine",
            ),
            ("noise_multiplier=1.5,", "noise_multiplier=1.5, grad_sample_mode='ghost',"),
        ),
    ),
    "split_batches": Case(
        OPACUS,
        (
            (
                "    for x, y in loader:\n        optimizer",
                "    from opacus.utils.batch_memory_manager import wrap_data_loader\n"
                "    loader = wrap_data_loader(data_loader=loader, max_batch_size=8, "
                "optimizer=optimizer)\n    for x, y in loader:\n        optimizer",
            ),
        ),
    ),
    "own_dataset": Case(OPACUS, OWN_DATASET),
    "seeded_only_for_its_data": Case(
        OPACUS,
        (
            (
                "    loader = load_data",
                "    with torch.random.fork_rng():\n"
                "        torch.manual_seed(context.node_config['partition-id'])\n"
                "    loader = load_data",
            ),
        ),
    ),
    "shuffled_without_credit": Case(OPACUS, (SHUFFLED,), spent=(1.5, 2)),
    "steps_without_an_optimizer": Case(BY_HAND, (STEP_BY_HAND,), DP_SGD),
    "tensors_without_a_loader": Case(
        BY_HAND, NO_LOADER, {**DP_SGD, "data": "small.task:make_records"}
    ),
    "one_record_at_a_time": Case(BY_HAND, ONE_AT_A_TIME, DP_SGD),
    "noised_update": Case(NOISED_UPDATE, options=LOCAL_DP, spent=(2, 2)),
    "local_dp_mod": Case(PLAIN, (LOCAL_MOD,), spent=(9.6896, 2)),
    "legacy_local_dp_mod": Case(PLAIN, (LOCAL_MOD,), LEGACY, spent=(9.6896, 2)),
    "server_wrapper": Case(PLAIN, (wrapped("Server", "Fixed", FIXED),), spent=(2, 2)),
    "legacy_server_wrapper": Case(
        PLAIN,
        (
            (
                "    config = ServerConfig",
                "    strategy = strategies.DifferentialPrivacyServerSideFixedClipping("
                f"strategy, {FIXED})\n    config = ServerConfig",
            ),
        ),
        LEGACY,
        spent=(2, 2),
    ),
    "client_wrapper": Case(
        PLAIN,
        (wrapped("Client", "Fixed", FIXED), ("mods=[]", "mods=[mod.fixedclipping_mod]")),
        spent=(2, 2),
    ),
    "own_server_noise": Case(PLAIN, (OWN_SERVER_NOISE,), CENTRAL, spent=(2, 2)),
}

FAULTY = {
    "new_engine_each_round": Case(
        OPACUS,
        (after_training("print(engine.get_epsilon(1e-5))"),),
        {"claim": None, "run_config": "rounds=4"},
        failed="epsilon",
        words="counts 6 of its 24 steps: a new PrivacyEngine",
    ),
    "calibrated_for_fewer_steps": Case(
        OPACUS,
        (
            ("make_private(", "make_private_with_epsilon("),
            ("noise_multiplier=1.5,", "target_epsilon=2, target_delta=1e-5, epochs=1,"),
        ),
        {"claim": 2},
        failed="epsilon",
        words="calibrated for 6 steps, and node 0 takes 12",
    ),
    "shuffled_batches": Case(OPACUS, (SHUFFLED,), failed="sampling", words="shuffled"),
    "the_loader_from_before_make_private": Case(
        OPACUS, (("optimizer, loader = engine", "optimizer, _ = engine"),), failed="sampling"
    ),
    "seeded_sampler": Case(
        OPACUS,
        (
            (
                "shuffle=True",
                "shuffle=True, generator=torch.Generator().manual_seed(sum(b'x') + "
                "len(context.state.setdefault('n', __import__('flwr').app.ConfigRecord())))",
            ),
        ),
        {"run_config": "rounds=1", "claim": 2},
        failed="sampling",
        words="no secret",
    ),
    "rate_declared_too_low": Case(
        BY_HAND, (("< RATE", "< 2 * RATE"),), DP_SGD, failed="sampling", words="and not 0.167"
    ),
    "local_dp_mod_sensitivity": Case(
        PLAIN,
        (("mods=[]", "mods=[mod.LocalDpMod(0.1, 0.02, 0.5, 1e-5)]"),),
        {"claim": None},
        failed="epsilon",
        words="sensitivity of 0.02, whatever it clips to",
    ),
    "local_dp_mod_formula": Case(
        PLAIN,
        (("mods=[]", "mods=[mod.LocalDpMod(0.1, 0.2, 20, 1e-5)]"),),
        {"claim": None, "run_config": "rounds=1"},
        failed="epsilon",
        words="only for ε below 1",
    ),
    "local_dp_mod_composition": Case(
        PLAIN,
        (LOCAL_MOD,),
        {"claim": None, "run_config": "rounds=3"},
        failed="epsilon",
        words="no composition",
    ),
    "adaptive_clipping": Case(
        PLAIN,
        (wrapped("Server", "Adaptive", "1.0, 2, clipped_count_stddev=2.0"),),
        {"claim": 50},
        failed="adaptive_clipping",
        words="counts the clipped updates",
    ),
    "clipping_after_averaging": Case(
        BY_HAND,
        (
            ("1).norm(dim=1)", "1).mean(0).norm()"),
            (
                f'torch.einsum("i,i...", {CLIPPED}',
                "20 * min(1, CLIP / norms) * grads[name].mean(0)",
            ),
        ),
        DP_SGD,
        failed="sensitivity",
        words="clipped after averaging",
    ),
    "clipping_each_tensor": Case(
        BY_HAND,
        ((CLIPPED, CLIPPED.replace("norms", "grads[name].flatten(1).norm(dim=1)")),),
        DP_SGD,
        failed="sensitivity",
        words="Each tensor is clipped alone",
    ),
    "clipping_each_tensor_of_an_update": Case(
        NOISED_UPDATE,
        (("0.1 / norm", "0.1 / change.norm()"),),
        LOCAL_DP,
        spent=(2, 2),
        failed="sensitivity",
        words="Each tensor is clipped alone",
    ),
    "no_clipping": Case(
        BY_HAND,
        ((".clamp(max=1)", ".clamp(1, 1)"),),
        DP_SGD,
        failed="sensitivity",
        words="not clipped",
    ),
    "noise_a_little_too_small": Case(
        BY_HAND, (("noise = MULTIPLIER", "noise = 0.95 * MULTIPLIER"),), DP_SGD, failed="noise"
    ),
    "one_number_of_noise_for_a_tensor": Case(
        NOISED_UPDATE,
        (("change.shape)", "change.shape)[..., :1]"),),
        LOCAL_DP,
        spent=(2, 2),
        failed="noise",
    ),
    "divided_by_the_batch_size": Case(
        BY_HAND,
        (("(RATE * len(labels))", "chosen.sum()"),),
        DP_SGD,
        failed="noise",
        words="divided by the size of its batch",
    ),
    "fixed_seed": Case(
        OPACUS,
        (("    loader = load_data", "    torch.manual_seed(42)\n    loader = load_data"),),
        failed="fresh_noise",
        words="fixed seed at small/training.py:8",
    ),
    "seed_at_import": Case(
        OPACUS,
        (("import opacus\n", "import opacus, torch\ntorch.manual_seed(123456789012)\n"),),
        failed="fresh_noise",
        words="run afresh",
    ),
    "seed_from_the_clock": Case(
        NOISED_UPDATE,
        (("default_rng()", "default_rng(__import__('time').time_ns())"),),
        LOCAL_DP,
        spent=(2, 2),
        failed="fresh_noise",
        words="clock",
    ),
    "training_loss_in_the_reply": Case(
        OPACUS,
        (after_training("metrics['loss'] = loss.item()"),),
        failed="side_channels",
        words="'metrics/loss'",
    ),
    "evaluating_on_training_records": Case(
        OPACUS,
        (("load_data(self.own, 1)", "load_data(self.own)"),),
        LEGACY,
        failed="side_channels",
        words="evaluate reply",
    ),
    "a_loss_that_is_sent_a_round_later": Case(
        OPACUS,
        (
            after_training(
                "from flwr.app import MetricRecord",
                "metrics['before'] = context.state.get('kept', {'loss': 0.0})['loss']",
                "context.state['kept'] = MetricRecord({'loss': loss.item()})",
            ),
        ),
        failed="side_channels",
        words="'metrics/before'",
    ),
    "batch_norm_statistics": Case(
        NOISED_UPDATE,
        (("nn.ReLU(),", "nn.BatchNorm1d(8), nn.ReLU(),"),),
        {**LOCAL_DP, **LEGACY},
        spent=(2, 2),
        failed="side_channels",
        words="running_mean",
    ),
    "two_values_set_by_hand": Case(
        OPACUS,
        (
            after_training(
                "next(model.parameters()).data[0, :2] = loader.dataset.tensors[0].mean()"
            ),
        ),
        failed="side_channels",
        words="2 values of 'arrays/0.weight'",
    ),
    "class_weights_from_the_records": Case(
        OPACUS,
        (
            (
                "loss = cross_entropy(model(x), y)",
                "loss = cross_entropy(model(x), y, "
                "40 / loader.dataset.tensors[1].bincount(minlength=3)"
                ".clamp(min=1) ** 2)",
            ),
        ),
        failed="side_channels",
        words="class weights",
    ),
    "records_scaled_by_their_own_spread": Case(
        OPACUS,
        (
            (
                "    return DataLoader(TensorDataset(*make_records(context, part))",
                "    x, y = make_records(context, part)\n"
                "    return DataLoader(TensorDataset(x / x.std(), y)",
            ),
        ),
        {"data": "small.task:make_records"},
        failed="sensitivity",
        words="how the others are prepared",
    ),
    "records_standardised_before_the_dataset": Case(
        OPACUS,
        (
            (
                "    return DataLoader(TensorDataset(*make_records(context, part))",
                "    x, y = make_records(context, part)\n"
                "    return DataLoader(TensorDataset((x - x.mean(0)) / x.std(0), y)",
            ),
        ),
        failed="sensitivity",
        words="scaled by their own statistics",
    ),
    "a_record_read_before_the_loader": Case(
        OPACUS,
        (
            *OWN_DATASET,
            (
                "    return DataLoader(rows",
                "    rows.first = rows[0][0][0].item()\n    return DataLoader(rows",
            ),
            after_training("metrics['first'] = loader.dataset.first"),
        ),
        failed="side_channels",
        words="'metrics/first'",
    ),
    "sliding_windows": Case(
        OPACUS,
        (*OWN_DATASET, ("self.x[row],", "self.x[row : row + 4].mean(0),")),
        {"data": "small.task:make_records"},
        failed="sensitivity",
        words="becomes 4 samples",
    ),
    "a_wrapper_without_its_mod": Case(
        PLAIN,
        (wrapped("Client", "Fixed", FIXED),),
        spent=(2, 2),
        failed="sensitivity",
        words="fixedclipping_mod",
    ),
    "momentum_inside_a_wrapper": Case(
        PLAIN,
        (wrapped("Server", "Fixed", FIXED, "FedAvgM(server_momentum=0.9)"),),
        spent=(2, 2),
        failed="side_channels",
        words="momentum",
    ),
    "weights_by_record_count": Case(
        PLAIN,
        (
            wrapped("Server", "Fixed", FIXED),
            (
                '": context.run_config["records"]}',
                '": 1 + 3 * context.node_config["partition-id"]}',
            ),
        ),
        spent=(2, 2),
        failed="epsilon",
        words="counts 1.6 times as much",
    ),
    "seeded_server": Case(
        PLAIN,
        (
            wrapped("Server", "Fixed", FIXED),
            ("app = ServerApp()", "import numpy\nnumpy.random.seed(2**31)\napp = ServerApp()"),
        ),
        spent=(2, 2),
        failed="fresh_noise",
    ),
    "no_noise_at_all": Case(PLAIN, failed="epsilon", words="adds no noise"),
}


def options_of(case):
    return {"claim": reference(*case.spent), **case.options}
