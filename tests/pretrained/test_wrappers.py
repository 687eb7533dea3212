"""The wrappers against transformers itself, which is given one record at a time."""

import pytest
import torch
from torch.nn import functional

from fedpriv.models.pretrained import likelihood, load_tokenizer, packing
from fedpriv.scenario.schema import ModelConfig

LENGTHS = (8, 2, 5, 3)
SIZES = {
    "vocab_size": 512,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
FEWER_KEYS = SIZES | {"num_key_value_heads": 1}


def texts():
    x = torch.randint(5, 100, (len(LENGTHS), 8), generator=torch.Generator().manual_seed(0))
    return x.masked_fill(torch.arange(8) >= torch.tensor(LENGTHS)[:, None], -1)


def own_log_probabilities(model, x):
    rows = []
    for row, length in zip(x, LENGTHS, strict=True):
        logits = model(row[None, :length]).logits[0, :-1]
        found = -functional.cross_entropy(logits, row[1:length], reduction="none")
        rows.append(functional.pad(found, (0, 8 - length)))
    return torch.stack(rows)


def own_features(model, x):
    states = [model(row[None, :n]).last_hidden_state[0] for row, n in zip(x, LENGTHS, strict=True)]
    return torch.stack([each.mean(0) for each in states])


def saved(kind, folder, tokenizer_folder, **settings):
    import transformers

    config = transformers.AutoConfig.for_model(kind, **settings)
    torch.manual_seed(0)
    is_encoder = kind.endswith(("bert", "berta"))
    loader = transformers.AutoModel if is_encoder else transformers.AutoModelForCausalLM
    model = loader.from_config(config).eval()
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tokenizer_folder).save_pretrained(folder)
    return model


@pytest.mark.parametrize("train", ["all", "head", "lora"])
def test_a_language_model_starts_as_transformers_own(build, tiny_gpt2, train):
    from transformers import AutoModelForCausalLM

    network, x = build(tiny_gpt2, "language_model", train=train), texts()
    reference = AutoModelForCausalLM.from_pretrained(tiny_gpt2)
    assert network.module.packs
    torch.testing.assert_close(network.module(x), own_log_probabilities(reference, x))
    torch.testing.assert_close(network.logits(x), own_log_probabilities(reference, x))
    following = [reference(row[None, :n]).logits[0, -1] for row, n in zip(x, LENGTHS, strict=True)]
    torch.testing.assert_close(network.module.next_token_logits(x), torch.stack(following))


def test_adapters_get_the_gradient_of_the_whole_logits(build, tiny_gpt2, monkeypatch):
    monkeypatch.setattr(likelihood, "_MAX_LOGITS", 2000)  # a few tokens at a time
    network, x = build(tiny_gpt2, "language_model", train="lora"), texts()
    network.load(torch.randn(network.size, generator=torch.Generator().manual_seed(0)) / 10)
    weights = torch.linspace(-1, 2, 7)
    ours, theirs = (
        torch.autograd.grad((found * weights).sum(), network.parameters)
        for found in (network.module(x), own_log_probabilities(network.module.model, x))
    )
    torch.testing.assert_close(ours, theirs)


def test_no_layer_computes_on_padding_and_no_logits_are_kept(build, tiny_gpt2):
    module, rows, kept = build(tiny_gpt2, "language_model", train="lora").module, [], []
    module.model.transformer.h[0].mlp.register_forward_pre_hook(
        lambda _, given: rows.append(given[0].shape[:-1].numel())
    )
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t):
        module(texts())
    assert rows == [sum(LENGTHS) - len(LENGTHS)]
    assert kept
    assert all(module.tokenizer.vocabulary not in shape for shape in kept)


def test_a_text_of_nans_reaches_no_other_text(build, tiny_bert):
    network, x = build(tiny_bert, "text"), texts()
    x[1, 0] = 4
    before = network.logits(x)
    network.module.model.get_input_embeddings().weight.data[4] = torch.nan
    after = network.logits(x)
    assert after[1].isnan().all()
    assert torch.equal(after[[0, 2, 3]], before[[0, 2, 3]])


@pytest.mark.parametrize("train", ["all", "head"])
def test_a_classifier_reads_the_mean_hidden_state(build, tiny_bert, train):
    from transformers import AutoModel

    network, x = build(tiny_bert, "text", train=train), texts()
    expected = network.module.head(own_features(AutoModel.from_pretrained(tiny_bert), x))
    assert network.module.packs
    torch.testing.assert_close(network.logits(x), expected)


def test_the_inner_model_still_takes_a_mask(build, tiny_bert):
    model, x = build(tiny_bert, "text").module.model, texts()
    states = model(x.clamp(min=0), attention_mask=x >= 0).last_hidden_state
    torch.testing.assert_close(states[2, :5].mean(0), own_features(model, x)[2])


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("kind", "settings", "packs"),
    [
        ("llama", FEWER_KEYS, True),
        ("mistral", FEWER_KEYS, True),
        ("qwen2", FEWER_KEYS, True),
        ("qwen3", FEWER_KEYS, True),
        ("gpt_neox", SIZES, True),
        ("mistral", FEWER_KEYS | {"sliding_window": 3}, False),
        ("gemma2", FEWER_KEYS | {"final_logit_softcapping": 0.1}, False),
        ("distilbert", {"vocab_size": 512, "dim": 16, "n_layers": 1, "n_heads": 2}, True),
        ("roberta", SIZES, True),
        ("xlm-roberta", SIZES, True),
        ("albert", SIZES, False),
    ],
)
def test_other_architectures(build, tiny_gpt2, tmp_path, kind, settings, packs):
    reference, x = saved(kind, tmp_path, tiny_gpt2, **settings), texts()
    is_causal = hasattr(reference, "generate") and reference.can_generate()
    network = build(tmp_path, "language_model" if is_causal else "text", train="lora")
    assert network.module.packs == packs
    if is_causal:
        torch.testing.assert_close(network.module(x), own_log_probabilities(reference, x))
    else:
        expected = network.module.head(own_features(reference, x))
        torch.testing.assert_close(network.module(x), expected)


def test_packing_that_would_mix_texts_is_not_used(build, tiny_gpt2, monkeypatch):
    expected = build(tiny_gpt2, "language_model").logits(texts())
    monkeypatch.setattr(packing, "allow_packing", lambda model: None)
    network = build(tiny_gpt2, "language_model")
    assert not network.module.packs
    torch.testing.assert_close(network.logits(texts()), expected)


def test_an_image_is_normalised_as_its_model_expects(build, tiny_resnet):
    from transformers import AutoModel

    network = build(tiny_resnet, "images")
    x = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    mean, deviation = torch.tensor([[0.5, 0.4, 0.3], [0.2, 0.25, 0.3]])[..., None, None]
    features = AutoModel.from_pretrained(tiny_resnet)((x - mean) / deviation).pooler_output
    torch.testing.assert_close(network.logits(x), network.module.head(features.flatten(1)))
    grey = network.module.pixel_values(torch.full((1, 1, 5, 9), 0.5))
    torch.testing.assert_close(grey, ((0.5 - mean) / deviation).expand(1, 3, 16, 16))


def test_a_vision_transformer_takes_another_size_and_has_second_derivatives(build, tiny_vit):
    network = build(tiny_vit, "images", train="lora", image_size=8)
    x = torch.rand(2, 3, 16, 16, requires_grad=True)
    assert network.module.pixel_values(x).shape == (2, 3, 8, 8)
    slopes = torch.autograd.grad(network.module(x).sum(), network.parameters, create_graph=True)
    assert torch.autograd.grad(sum(each.square().sum() for each in slopes), x)[0].any()


def test_batch_norm_keeps_its_statistics_while_all_else_trains(build, tiny_resnet):
    network, x = build(tiny_resnet, "images", dropout=True), torch.rand(4, 3, 16, 16)
    before = [each.clone() for each in network.module.buffers()]
    outputs = network.module.train()(x)
    assert all(map(torch.equal, before, network.module.buffers()))
    torch.testing.assert_close(outputs[:1], network.module(x[:1]))
    assert network.size == network.trained_size


def test_tokenizers_treat_the_names_of_special_tokens_as_text(tiny_gpt2, tiny_bert):
    gpt2, bert = (load_tokenizer(ModelConfig(pretrained=each)) for each in (tiny_gpt2, tiny_bert))
    assert (gpt2.ends(True), gpt2.ends(False), bert.ends(False)) == (
        ([0], [0]),
        ([], []),
        ([2], [3]),
    )
    assert (gpt2.longest, bert.longest) == (64, 64)
    (tokens,) = gpt2.encode([text := "a <|endoftext|> naïve cat , 猫"])
    assert 0 not in tokens
    assert gpt2.decode([*tokens, -1]) == text
    assert 3 not in bert.encode(["a [SEP] cat"])[0]
