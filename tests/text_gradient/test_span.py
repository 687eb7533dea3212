"""`span` on tiny random models, through whole runs."""

import pytest

from fedpriv.errors import InputError
from fedpriv.experiments.from_scenario import check
from fedpriv.scenario import load_scenario
from fedpriv_attacks.gradient_leakage.span import prefixes

slow = pytest.mark.statistical
DP = {"dp_sgd": {"noise_multiplier": 1.0}}
ADAPTERS_AT_THE_END = {"train": "lora", "lora": {"rank": 4, "targets": ["c_attn", "c_proj"]}}
FROZEN_FIRST_LAYER = {"train": "lora", "lora": {"rank": 48, "targets": ["c_fc"]}}


def assert_all_recovered(result, read):
    assert (result.method, result.verdict, result.score) == ("span", "leaks", 1)
    assert {row["real"] for row in read("comparison")} <= set(read("texts"))
    assert result.metrics["token_recall"] == 1


def test_one_upload_gives_every_text_and_no_other(attacked, sentences):
    result, read = attacked()
    assert_all_recovered(result, read)
    assert len(read("texts")) == 3
    assert set(read("texts")) <= {text.strip() for text in sentences(200)}
    assert not result.doubtful


def test_nothing_comes_back_under_dp_sgd_though_the_attack_still_guesses(attacked):
    result, read = attacked(privacy={"dp_sgd": {"target_epsilon": 8}})
    assert (result.verdict, result.score) == ("inconclusive", 0)
    assert read("texts")
    assert "one draw" in " ".join(result.notes)
    assert result.bound is not None


def test_a_first_search_that_went_astray_is_repaired(attacked, monkeypatch):
    search = prefixes._Search.from_the_left

    def astray(self):
        found = {text: fit for text, fit in search(self).items() if len(text) <= 4}
        return found | {(*max(found, key=len), 7): 20.0}

    monkeypatch.setattr(prefixes._Search, "from_the_left", astray)
    result, read = attacked()
    assert_all_recovered(result, read)
    assert not result.doubtful


@slow
def test_the_last_token_of_a_text_that_was_cut_comes_back(attacked):
    assert_all_recovered(*attacked(data={"max_tokens": 6}))


@pytest.mark.parametrize("task", ["language_model", pytest.param("classification", marks=slow)])
def test_a_text_that_another_begins_with_comes_back(attacked, sentences, tmp_path, task):
    starts = sentences(30, 3, 4)
    texts = [start + rest for start in starts for rest in ("", " the cat sat", " the dog ran")]
    path = tmp_path / "owned.csv"
    rows = (f"{text},{at % 2},{at // 3}" for at, text in enumerate(texts))
    path.write_text("\n".join(["text,label,owner", *rows]))
    data = {"path": str(path), "owner": "owner", "task": task, "test_fraction": 0.1}
    data |= {"label": "label"} if task == "classification" else {}
    partition = {"kind": "by_owner", "records_per_client": None}
    result, read = attacked(data=data, partition=partition)
    assert_all_recovered(result, read)
    shortest, *longer = sorted(read("texts"), key=len)
    assert longer
    assert all(text.startswith(shortest) for text in longer)


@slow
@pytest.mark.parametrize(
    "changes",
    [
        {"attack": {"observer": "participant", "attacker": 1}},
        {"held": 2, "privacy": {"secure_aggregation": True}},
        {
            "partition": {"clients": 8},
            "privacy": {"secure_aggregation": True},
            "attack": {"attacker": [1, 2, 3, 4, 5, 6, 7]},
        },
        {
            "partition": {"clients": 8},
            "privacy": {"secure_aggregation": True},
            "attack": {"isolate": True},
            "rounds": 2,
        },
        {"training": {"batch_size": 1, "steps": 3, "learning_rate": 1e-4, "momentum": 0.9}},
        {"training": {"weight_decay": 0.1}},
        {"data": {"task": "classification", "label": "label"}},
        {"held": 2, "model": {"train": "lora", "lora": {"rank": 48}}},
    ],
    ids=["participant", "sum", "colluders", "isolate", "steps", "decay", "classifier", "lora"],
)
def test_other_uploads_give_every_text(attacked, changes):
    assert_all_recovered(*attacked(**changes))


def saved_with_tokenizer(model, source, folder):
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    model.save_pretrained(folder)
    return str(folder)


def random_model(kind, source, folder, **sizes):
    import torch
    from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

    known = AutoConfig.from_pretrained(source)
    names = ("vocab_size", "bos_token_id", "eos_token_id", "pad_token_id")
    shared = {name: getattr(known, name, None) for name in names}
    config = AutoConfig.for_model(
        kind, num_hidden_layers=2, num_attention_heads=4, **shared, **sizes
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = (AutoModel if kind == "bert" else AutoModelForCausalLM).from_config(config)
    return saved_with_tokenizer(model, source, folder)


@slow
def test_an_untied_model_with_rotary_positions_gives_every_text(attacked, tiny_gpt2, tmp_path):
    folder = random_model("llama", tiny_gpt2, tmp_path / "m", hidden_size=64, intermediate_size=128)
    result, read = attacked(model={"pretrained": folder})
    assert_all_recovered(result, read)
    assert result.metrics["token_precision"] == 1


@slow
def test_dropout_does_not_hide_the_texts(attacked, tiny_gpt2, tmp_path):
    folder = random_model("gpt2", tiny_gpt2, tmp_path / "m", n_embd=256, initializer_range=0.1)
    result, _ = attacked(model={"pretrained": folder, "dropout": True})
    assert (result.verdict, result.metrics["token_recall"]) == ("leaks", 1)
    assert result.metrics["rouge_l"] > 0.9


@slow
def test_an_encoder_gives_every_text(attacked, tiny_bert, tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "initializer_range": 0.1}
    folder = random_model("bert", tiny_bert, tmp_path / "m", **sizes)
    data = {"task": "classification", "label": "label"}
    assert_all_recovered(*attacked(model={"pretrained": folder}, data=data))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model": {"train": "lora"}}, "LoRA's rank"),
        pytest.param({"model": ADAPTERS_AT_THE_END}, "LoRA's rank", marks=slow),
        pytest.param({"model": {"train": "lora"}, "privacy": DP}, "LoRA's rank", marks=slow),
        pytest.param({"held": 40, "privacy": DP}, "the model's width", marks=slow),
        pytest.param({"model": FROZEN_FIRST_LAYER}, "they may be frozen", marks=slow),
        pytest.param({"held": 40}, "the model's width", marks=slow),
        pytest.param({"training": {"optimizer": "adam"}}, "Adam", marks=slow),
        pytest.param({"model": {"train": "head"}}, "cannot put tokens in order", marks=slow),
    ],
)
def test_where_the_span_test_cannot_work_a_low_score_is_no_comfort(attacked, changes, reason):
    result, _ = attacked(**changes)
    assert result.doubtful
    assert result.verdict == "leaks" or reason in " ".join([result.summary, *result.notes])
    assert result.verdict != "not_detected"


@slow
def test_a_model_that_ignores_masks_still_gives_its_tokens(attacked, tiny_gpt2, tmp_path):
    folder = random_model("bloom", tiny_gpt2, tmp_path / "m", hidden_size=64)
    result, read = attacked(held=2, model={"pretrained": folder})
    assert (read("texts"), result.doubtful) == ([], True)
    assert result.metrics["token_recall"] > 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attack": {"method": "inversion"}}, "For text, use span"),
        (
            {
                "attack": {"method": "span"},
                "model": {"train": "head"},
                "data": {"task": "classification", "label": "label"},
            },
            "head trains none",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_training(scenario, changes, message):
    with pytest.raises(InputError, match=message):
        check(load_scenario(scenario(**changes)))


def test_span_is_refused_for_a_table(small):
    with pytest.raises(InputError, match="span recovers text"):
        check(load_scenario(small(attacks=[{"name": "gradient_leakage", "method": "span"}])))


@pytest.mark.real_model
def test_distilgpt2_gives_eight_sentences_word_for_word(attacked):
    things = ["budget", "microphone", "transcript", "deadline", "recogniser", "agenda", "disk"]
    names = ["Ana", "Bo", "Chidi", "Dara", "Emre", "Fen"]
    texts = [f"Did {name} ask about the {thing} today?" for name in names for thing in things]
    model, training = {"pretrained": "distilbert/distilgpt2"}, {"learning_rate": 1e-3}
    partition = {"clients": 1}
    assert_all_recovered(*attacked(texts, 8, model=model, training=training, partition=partition))
