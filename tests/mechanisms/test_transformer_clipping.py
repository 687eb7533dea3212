"""DP-SGD on transformers, against plain autograd on one unpadded text at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from fedpriv.errors import RunError
from fedpriv.mechanisms import check_network
from fedpriv.models import Network, build_network
from fedpriv.models.layout import laid_out
from fedpriv.models.pretrained import TextClassifier
from fedpriv.records import Records
from fedpriv.scenario.schema import ModelConfig
from fedpriv.streams import Streams
from fedpriv.tasks import Classification, LanguageModel
from fedpriv.training.gradients import general, known_models, passes
from fedpriv.training.gradients.known_models import ARCHITECTURES, is_known_pretrained
from fedpriv.training.gradients.per_record import Explicit, OneByOne, Vectorised
from fedpriv.training.gradients.ragged import Products, Ragged
from fedpriv.training.gradients.tokenwise import Tokenwise
from fedpriv_attacks.membership.alignment import Aligner

WORDS, WIDTH, LENGTH = 97, 32, 12
LENGTHS = (4, 12, 2, 7, 7, 3, 9)
SIZES = {
    "vocab_size": WORDS,
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": LENGTH + 4,
    "bos_token_id": 1,
    "eos_token_id": 1,
}
ENCODERS = ("bert", "distilbert", "roberta", "xlm_roberta")
IMAGE_MODELS = ("vit", "dinov2", "resnet")


class Wrapper(nn.Module):
    """Gives three logits. It groups its batch by length, and lists tokens for the output layer."""

    __module__ = "fedpriv.models.wrapper_for_tests"

    def __init__(self, model, predicts_tokens):
        super().__init__()
        self.model, self.predicts_tokens = model, predicts_tokens

    def forward(self, x):
        if x.is_floating_point():
            return self.model(pixel_values=x).logits
        lengths, outputs = (x >= 0).sum(1), torch.zeros(len(x), 3)
        for rows in lengths.argsort(descending=True).split(3):
            tokens = x[rows, : lengths[rows].max()]
            real, ids = tokens >= 0, tokens.clamp(min=0)
            if not self.predicts_tokens:
                with laid_out(rows):
                    outputs[rows] = self.model(input_ids=ids, attention_mask=real).logits
                continue
            with laid_out(rows):
                hidden = self.model.base_model(input_ids=ids).last_hidden_state
            records = rows.unsqueeze(1).expand_as(real)[:, 1:][real[:, 1:]]
            with laid_out(records):
                logits = self.model.get_output_embeddings()(hidden[:, :-1][real[:, 1:]])
            chosen = logits.log_softmax(1).gather(1, ids[:, 1:][real[:, 1:]].unsqueeze(1))
            outputs = outputs.index_add(0, records, chosen * torch.tensor([0.1, -0.1, 0]))
        return outputs


def logits_of_one(wrapper, x):
    """The same function through the model's own forward, with no padding and no layout."""
    if x.is_floating_point():
        return wrapper.model(pixel_values=x[None]).logits
    ids = x[x >= 0]
    logits = wrapper.model(input_ids=ids[None]).logits
    if not wrapper.predicts_tokens:
        return logits
    total = logits[0, :-1].log_softmax(1)[torch.arange(len(ids) - 1), ids[1:]].sum()
    return total * torch.tensor([[0.1, -0.1, 0]])


def loss_of_one(module, x, y):
    if isinstance(module, Wrapper):
        logits = logits_of_one(module, x)
    elif x.is_floating_point():
        logits = module(x[None])
    elif isinstance(module, TextClassifier):
        logits = module.head(module.model(input_ids=x[x >= 0][None]).last_hidden_state.mean(1))
    else:
        return module.model(input_ids=x[x >= 0][None], labels=x[x >= 0][None]).loss
    return nn.functional.cross_entropy(logits, y[None])


def network_of(name, train, **settings):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    torch.manual_seed(0)
    if name in IMAGE_MODELS:
        kind = transformers.AutoModelForImageClassification
        sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
        sizes = sizes if name == "resnet" else SIZES | {"image_size": 8, "patch_size": 4}
    elif name in ENCODERS:
        kind, sizes = transformers.AutoModelForSequenceClassification, SIZES | {"hidden_dim": 48}
    else:
        kind = transformers.AutoModelForCausalLM
        sizes = SIZES | {"num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": True}
    config = transformers.AutoConfig.for_model(
        name.replace("_roberta", "-roberta"), num_labels=3, **sizes | settings
    )
    model = kind.from_config(config)
    if train != "all":
        targets = ["convolution"] if name == "resnet" else "all-linear"
        lora = peft.LoraConfig(r=2, target_modules=targets, fan_in_fan_out=name == "gpt2")
        model = peft.inject_adapter_in_model(lora, model)
    for key, parameter in model.named_parameters():
        if "lora_B" in key:
            nn.init.normal_(parameter, std=0.3)  # while B is zero, A has no gradient
    model.train = lambda mode=True: nn.Module.train(model, False)  # no dropout, fixed BatchNorm
    wrapper = Wrapper(model, predicts_tokens=name not in (*ENCODERS, *IMAGE_MODELS))
    if name in IMAGE_MODELS:
        return Network(wrapper, (3, 8, 8), 3)
    return Network(wrapper, (LENGTH,), 3, task=Classification(3, vocabulary=WORDS))


def records_of(network, persons=None):
    rng = np.random.default_rng(0)
    if len(network.input_shape) > 1:
        x = rng.random((len(LENGTHS), *network.input_shape), dtype=np.float32)
    else:
        # Tokens repeat within a text, and include the ids of BERT's and RoBERTa's padding rows.
        x = rng.integers(8, size=(len(LENGTHS), LENGTH))
        x[np.arange(LENGTH) >= np.array(LENGTHS)[:, None]] = -1
    y = np.array(LENGTHS) - 1 if network.task == LANGUAGE_MODEL else rng.integers(2, size=len(x))
    return Records(x, y, None if persons is None else np.array(persons))


@pytest.fixture
def compare(make_recipe, train):
    def run(network, method=Tokenwise, persons=None):
        records = records_of(network, persons)
        units = np.arange(len(records)) if persons is None else records.person
        gradients = torch.zeros(units.max() + 1, network.size, dtype=torch.float64)
        for unit, x, y in zip(units, torch.tensor(records.x), torch.tensor(records.y), strict=True):
            loss = loss_of_one(network.module, x, y)
            parts = torch.autograd.grad(loss, network.parameters, materialize_grads=True)
            gradients[unit] += torch.cat([part.flatten() for part in parts])
        norms = gradients.norm(dim=1)
        clip_norm = float(norms.median())  # which clips some and leaves others
        expected = (clip_norm / norms).clamp(max=1) @ gradients
        unit = "record" if persons is None else "person"
        recipe = make_recipe(
            {"learning_rate": float(len(records)), "batch_size": 100, "steps": 1},
            dp_sgd={"clip_norm": clip_norm, "noise_multiplier": 0, "unit": unit},
        )
        recipe = replace(recipe, loss=network.task.loss)
        found = -torch.from_numpy(train(network, records, recipe))
        assert (found - expected).norm() <= 1e-4 * expected.norm()
        ((learner, _),) = network.workspace.values()
        assert type(learner._method) is method

    return run


def fine_tuned(folder, trained, task, shape=(LENGTH,)):
    """A network as a scenario gives it, whose texts are packed into one row."""
    lora = {"lora": {"rank": 2, "freeze_a": trained == "frozen A"}}
    settings = {"train": trained} if trained in ("all", "head") else {"train": "lora", **lora}
    config = ModelConfig(pretrained=folder, **settings)
    network = build_network(config, shape, task.outputs, Streams.from_seed(0), "cpu", task)
    # While B is zero, A has no gradient.
    noise = torch.randn(network.size, generator=torch.Generator().manual_seed(0))
    network.load(network.weights + 0.05 * noise)
    return network


LANGUAGE_MODEL = LanguageModel(LENGTH - 1, vocabulary=WORDS)


@pytest.mark.parametrize("trained", ["all", "head", "lora", "frozen A"])
def test_a_language_model(compare, tiny_gpt2, trained):
    network = fine_tuned(tiny_gpt2, trained, LANGUAGE_MODEL)
    model = network.module.model
    assert (model.lm_head.weight is model.transformer.wte.weight) == (trained != "head")
    compare(network)


@pytest.mark.parametrize("trained", ["all", "lora"])
def test_a_text_classifier(compare, tiny_bert, trained):
    compare(fine_tuned(tiny_bert, trained, Classification(3, vocabulary=WORDS)))


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_padded_batches_with_broadcast_position_ids(compare, name):
    compare(network_of(name, "all"))


@pytest.mark.statistical
@pytest.mark.parametrize("trained", ["all", "head", "lora"])
def test_an_image_classifier(compare, tiny_vit, trained):
    network = fine_tuned(tiny_vit, trained, Classification(3), (3, 8, 8))
    compare(network, Vectorised if trained == "all" else Tokenwise)


def test_a_head_on_an_architecture_that_is_not_listed(compare, tiny_vit, monkeypatch):
    monkeypatch.setattr(known_models, "_MODELLING", set())
    assert not is_known_pretrained(
        fine_tuned(tiny_vit, "lora", Classification(3), (3, 8, 8)).module
    )
    compare(fine_tuned(tiny_vit, "head", Classification(3), (3, 8, 8)))


@pytest.mark.statistical
@pytest.mark.parametrize("trained", ["all", "lora"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_listed_architecture(compare, name, trained):
    # The class token and the positions of these are bare parameters, which have no rule.
    has_rules = trained == "lora" or name not in ("vit", "dinov2")
    compare(network_of(name, trained), Tokenwise if has_rules else Vectorised)


@pytest.mark.parametrize(
    ("trained", "tokens_in_a_pass"), [("all", 2048), ("lora", 2048), ("all", 16)]
)
def test_persons_are_clipped_as_one(compare, tiny_gpt2, monkeypatch, trained, tokens_in_a_pass):
    monkeypatch.setattr(passes, "_MAX_TOKENS", tokens_in_a_pass)
    compare(fine_tuned(tiny_gpt2, trained, LANGUAGE_MODEL), persons=[0, 1, 2, 1, 2, 3, 2])


def test_a_plain_batch_in_parts_has_the_same_gradient(make_recipe, train, monkeypatch):
    network, recipe = network_of("gpt2", "all"), make_recipe({"batch_size": 7, "steps": 1})
    whole = train(network, records_of(network), recipe)
    monkeypatch.setattr(passes, "_MAX_TOKENS", 16)
    parts = train(network, records_of(network), recipe)
    assert 0 < np.linalg.norm(parts - whole) <= 1e-4 * np.linalg.norm(whole)


@pytest.mark.parametrize("count", [3, 7])  # one group of reordered texts, and several
def test_alignment_follows_records_through_a_regrouped_batch(count):
    network = network_of("bert", "all")
    records, weights = records_of(network).take(range(count)), network.weights.numpy().copy()
    change = np.random.default_rng(0).standard_normal(network.size, dtype=np.float32)
    aligner = Aligner(network, records)
    aligner.cosines(weights, change)
    assert "model.classifier.weight" in aligner.read
    inputs, _ = aligner._factors()["model.classifier.weight"]
    alone = [logits_of_one(network.module, x) for x in torch.tensor(records.x)]
    torch.testing.assert_close(network.module.model.classifier(inputs), torch.cat(alone))


class Centred(nn.Module):
    """Mixes a batch, but only for values that no trial meets."""

    def forward(self, x):
        return x - (x - 1e4).relu().mean(0)


def add_a_hook(model):
    model.transformer.ln_f.register_forward_hook(lambda _, __, output: Centred()(output))


def add_a_layer(model):
    model.transformer.drop = Centred()


def add_a_bare_parameter(model):
    model.transformer.unused = nn.Parameter(torch.ones(2))


@pytest.mark.parametrize("change", [add_a_hook, add_a_layer, add_a_bare_parameter])
def test_what_is_not_known_goes_one_record_at_a_time(compare, change):
    module = network_of("gpt2", "all").module
    change(module.model)
    compare(Network(module, (LENGTH,), 3, task=Classification(3, vocabulary=WORDS)), OneByOne)


@pytest.mark.parametrize(("rope_type", "known"), [("linear", True), ("dynamic", False)])
def test_positions_that_depend_on_the_longest_text_are_not_known(rope_type, known):
    rope = {"rope_type": rope_type, "factor": 2.0, "rope_theta": 1e4}
    assert is_known_pretrained(network_of("llama", "all", rope_parameters=rope).module) == known


def test_a_step_with_dropout_neither_copies_nor_compares_the_base(make_recipe, train, monkeypatch):
    network = network_of("gpt2", "lora")
    del network.module.model.train
    recipe = make_recipe(dp_sgd={"noise_multiplier": 0})
    check_network(network, recipe)
    monkeypatch.setattr(general, "snapshot", lambda _: pytest.fail("the weights were copied"))
    first, again, other = (train(network, records_of(network), recipe, seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_batch_that_is_regrouped_without_notice_is_an_error():
    network = network_of("bert", "all")
    network.module.model.classifier = nn.Sequential(
        network.module.model.classifier, nn.Flatten(0), nn.Linear(9, 9)
    )
    x = torch.tensor(records_of(network).x[:3])
    with pytest.raises(RunError, match="cannot be divided between the batch's records"):
        Tokenwise(network, network.task.loss)(x, torch.zeros(3, dtype=torch.int64))


@pytest.mark.parametrize("positions", [5, 400])  # through Gram matrices, and multiplied out
def test_tied_products_in_any_order_and_with_padding(positions):
    torch.manual_seed(0)
    records = torch.randint(-1, 4, (2, 4 * positions))
    records[records == 1] = -1  # a record with no positions
    ids, errors = torch.randint(30, (4 * positions,)), torch.randn(4 * positions, 30)
    right = torch.randn(2, 4 * positions, 20)
    left = torch.stack([torch.eye(30)[ids], errors])
    exact = torch.einsum("utn,uti,utj->nij", torch.eye(5)[records][..., :4], left, right)
    uses = (
        Products.by_record(*each, 4) for each in zip((ids, errors), right, records, strict=True)
    )
    ragged, factors = Ragged((30, 20), tuple(uses)), torch.rand(4)
    close = {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(ragged.explicit(), exact, **close)
    torch.testing.assert_close(ragged.squared_norms(), exact.square().sum((1, 2)), **close)
    torch.testing.assert_close(
        ragged.weighted_sum(factors), torch.tensordot(factors, exact, 1), **close
    )
    pair = ragged.summed(slice(2, 4), 2).squared_norms()
    torch.testing.assert_close(pair, exact[2:].sum(0).square().sum()[None], rtol=2e-4, atol=0)


def test_a_norm_whose_terms_nearly_cancel():
    torch.manual_seed(0)
    error, common = torch.randn(64), 1e4 * torch.randn(64)
    left, right = torch.stack([error, -error]), common + torch.randn(2, 64)
    found = Ragged((64, 64), (Products(left, right, [0, 2]),)).squared_norms()
    exact = (left.double().T @ right.double()).norm()
    allowance = 2**-19 * error.norm() * right.norm(dim=1).sum()
    assert float(found.sqrt()) == pytest.approx(float(exact + allowance), 1e-5)


def test_the_norm_of_millions_of_values_is_not_too_low():
    values = torch.randn(1, 5_000_000, generator=torch.Generator().manual_seed(0))
    exact = float(values.double().square().sum())
    assert float(Explicit(values).squared_norms()) == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("offset", [1e3, 1e5])
def test_tokens_that_cancel_stay_within_the_clip_norm(offset):
    generator = torch.Generator().manual_seed(0)
    for _ in range(20):
        errors, inputs = (torch.randn(6, width, generator=generator) for width in (40, 50))
        products = Products(errors - errors.mean(0), inputs + offset, [0, 6])
        gradient = Ragged((40, 50), (products,))
        clipped = gradient.weighted_sum(gradient.squared_norms().rsqrt())
        assert 0.3 < clipped.double().norm() <= 1
