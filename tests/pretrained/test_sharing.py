"""One base in memory, features that are computed once, and only trained values in files."""

import copy
import json
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load

from fedpriv.errors import RunError
from fedpriv.models.pretrained import ImageClassifier, features, mapped

X = torch.arange(5, 21).view(2, 8)


def embedding(module):
    return module.model.get_input_embeddings().weight


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """As in a new process, on a new machine."""
    monkeypatch.setenv("FEDPRIV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(mapped, "_OPEN", {})
    return tmp_path / "cache" / "models"


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ({"train": "lora", "lora": {"rank": 4}}, 2 * 4 * (64 + 192)),
        ({"train": "lora", "lora": {"rank": 4, "freeze_a": True}}, 2 * 4 * 192),
        ({"train": "lora", "lora": {"rank": 1, "targets": ["mlp.c_proj"]}}, 2 * (256 + 64)),
    ],
)
def test_the_vector_holds_only_the_adapters(build, tiny_gpt2, keys, size):
    network = build(tiny_gpt2, "language_model", **keys)
    assert network.size == size
    assert all(".lora_" in name for name in load(network.to_safetensors()))


def test_a_new_head_follows_the_seed_alone(build, tiny_bert):
    first = build(tiny_bert, "text", train="head")
    torch.manual_seed(1)
    again, other = (build(tiny_bert, "text", seed=seed, train="head") for seed in (0, 1))
    assert first.size == 3 * 32 + 3
    assert torch.equal(first.weights, again.weights)
    assert not torch.equal(first.weights, other.weights)


def test_a_language_models_head_is_untied_from_its_embedding(build, tiny_gpt2):
    network = build(tiny_gpt2, "language_model", train="head")
    network.load(torch.zeros(network.size))
    assert [slot.name for slot in network.slots] == ["model.lm_head.weight"]
    assert embedding(network.module).any()


def test_every_kind_of_copy_shares_the_base(build, tiny_gpt2):
    network, other = (build(tiny_gpt2, "language_model", seed=s, train="lora") for s in (0, 1))
    sent = pickle.dumps(network)
    copies = [network.clone().module, copy.deepcopy(network.module), pickle.loads(sent).module]
    assert {embedding(each).data_ptr() for each in (*copies, other.module)} == {
        embedding(network.module).data_ptr()
    }
    assert len(sent) < sum(each.nbytes for each in network.module.parameters()) / 3


@pytest.mark.parametrize("file", ["kept", "gone", "damaged"])
def test_a_worker_maps_the_file_or_makes_it_again(build, tiny_gpt2, own_cache, file):
    network = build(tiny_gpt2, "language_model", train="lora")
    expected, sent = network.logits(X), pickle.dumps(network)
    (path,) = own_cache.iterdir()
    content, before = path.read_bytes(), path.stat().st_ino
    if file != "kept":
        path.unlink()
    if file == "damaged":
        path.write_bytes(bytes(8) + content[8:])
    mapped._OPEN.clear()
    assert torch.equal(pickle.loads(sent).logits(X), expected)
    assert path.read_bytes() == content
    assert (path.stat().st_ino == before) == (file == "kept")


def test_a_cache_that_cannot_be_written_costs_only_memory(build, tiny_gpt2, own_cache):
    own_cache.parent.write_text("a file, where the folder should be")
    frozen, whole = (build(tiny_gpt2, "language_model", train=each) for each in ("lora", "all"))
    torch.testing.assert_close(frozen.logits(X), whole.logits(X))


def test_a_write_to_the_base_ends_the_run_and_spares_the_next(build, tiny_gpt2, own_cache):
    network = build(tiny_gpt2, "language_model", train="lora")
    expected = network.logits(X)
    embedding(network.clone().module).data.zero_()
    with pytest.raises(RunError, match=r"wrote to 'model\.transformer\.wte\.weight'"):
        network.load(network.weights)
    assert torch.equal(build(tiny_gpt2, "language_model", train="lora").logits(X), expected)


def test_half_precision_shards_load_as_float32(build, tiny_gpt2, tmp_path):
    from transformers import AutoModelForCausalLM

    shutil.copytree(tiny_gpt2, tmp_path / "half", ignore=shutil.ignore_patterns("*.safetensors"))
    model = AutoModelForCausalLM.from_pretrained(tiny_gpt2, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "half", max_shard_size="100KB")
    index = json.loads((tmp_path / "half" / "model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 1
    found = embedding(build(tmp_path / "half", "language_model", train="lora").module)
    assert torch.equal(found, model.get_input_embeddings().weight.float())


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """Gives every image that went through a base, in this process or a fork."""
    log, pooled = tmp_path / "passes", ImageClassifier._pooled
    log.touch()

    def logged(self, x):
        # A group is filled up with copies of one of its images.
        images = {hash(each.detach().numpy().tobytes()) for each in x if each.any()}
        with log.open("a") as file:
            file.writelines(f"{each}\n" for each in images)
        return pooled(self, x)

    monkeypatch.setattr(ImageClassifier, "_pooled", logged)
    monkeypatch.setattr(ImageClassifier, "exact_group", lambda *_: 4)
    return lambda: log.read_text().split()


def test_a_head_passes_each_image_through_the_base_once(run, on_images, tiny_resnet, passes):
    results = run(
        on_images(tiny_resnet)
        | {
            "privacy": {"dp_sgd": {"clip_norm": 1.0, "noise_multiplier": 0.1}},
            "attacks": [{"name": "membership", "observer": each} for each in ("public", "server")],
        }
    )
    assert not results.attack_errors
    assert len(passes()) >= 2 * 16 + results.data.test_records
    assert len(set(passes())) == len(passes())


def test_features_do_not_depend_on_the_batch_and_inputs_keep_their_gradient(
    build, tiny_vit, monkeypatch
):
    module, x = build(tiny_vit, "images", train="head").module, torch.rand(5, 3, 16, 16)
    together = module.features(x, module._pooled)
    monkeypatch.setattr(features, "_STORE", [])
    assert torch.equal(module.features(x[[3, 1]], module._pooled), together[[3, 1]])
    x.requires_grad_()
    torch.testing.assert_close(module(x), module.head(together))
    assert torch.autograd.grad(module(x).sum(), x)[0].any()


def test_images_share_no_pass_where_their_place_in_it_matters(build, tiny_resnet):
    module = build(tiny_resnet, "images", train="head").module
    module.model.pooler.register_forward_hook(
        lambda layer, given, output: (
            output + 1e-5 * (torch.arange(len(output)) == 2).view(-1, 1, 1, 1)
        )
    )
    assert module.exact_group((3, 16, 16)) == 1


def test_a_base_that_remembers_a_record_is_refused(build, tiny_resnet):
    module = build(tiny_resnet, "images", train="head").module
    module.model.train()
    with pytest.raises(RunError, match="would depend on another"):
        module(torch.rand(1, 3, 64, 64))


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs /proc")  # noqa: PTH110
def test_processes_exchange_features_and_skip_a_damaged_log(monkeypatch):
    monkeypatch.setattr(features, "_STORE", [])
    cache, x, calls = features.FeatureCache("double"), torch.rand(3, 4), []

    def double(record):
        calls.append(record)
        return 2 * record

    cache.features(x[:2], double)
    first, sent = features._STORE[0], pickle.dumps(cache)
    features._STORE.clear()  # as in a worker on Ray
    assert torch.equal(pickle.loads(sent).features(x, double), 2 * x)
    assert len(calls) == 3

    first._log.truncate(os.fstat(first._log.fileno()).st_size - 4)
    first._log.write(np.float32(7).tobytes())
    features._STORE[:] = [first]
    assert torch.equal(cache.features(x, double), 2 * x)
    assert len(calls) == 4
