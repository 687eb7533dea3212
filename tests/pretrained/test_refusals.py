"""Each way in which a model can be unfit gets a message with the cause and the remedy."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fedpriv.errors import InputError
from fedpriv.experiments.catalogue import pretrained_note
from fedpriv.experiments.from_scenario import check
from fedpriv.models import building
from fedpriv.models.pretrained.source import locate
from fedpriv.scenario import load_scenario
from fedpriv.scenario.schema import ModelConfig

COMMIT = "1234567890" * 4


@pytest.fixture
def folder(tiny_gpt2, tmp_path):
    return shutil.copytree(tiny_gpt2, tmp_path / "base")


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.statistical
def test_the_main_job_imports_none_of_the_extra():
    code = (
        "import sys, fedpriv.experiments.simulation, fedpriv.experiments.catalogue;"
        "sys.exit(bool({'transformers', 'peft', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_without_the_extra_the_message_gives_the_command(monkeypatch, on_texts):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(
        InputError, match=r"fedpriv\[pretrained\].* -m pip install .*\[pretrained\]"
    ):
        check(load_scenario(on_texts("distilbert/distilgpt2")))
    assert "pip install" in pretrained_note()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "mlp", "pretrained": "a"}, "exclude each other"),
        ({"name": "mlp", "train": "head"}, "only with pretrained"),
        ({"pretrained": "a", "lora": {"rank": 2}}, "only with train: lora"),
        ({"pretrained": "a", "train": "head", "dropout": True}, "only with train: all or lora"),
    ],
)
def test_keys_that_contradict_each_other(model, message):
    with pytest.raises(InputError, match=message):
        load_scenario({"data": {"name": "mnist-5k"}, "model": model})


@pytest.mark.parametrize(
    ("override", "kept"),
    [
        ("model.train=head", {"pretrained", "revision", "train"}),
        ("model.train=all", {"pretrained", "revision", "train", "dropout"}),
        ("model.pretrained=org/other", {"pretrained", "train", "lora", "dropout"}),
        ("model.name=linear", {"name"}),
    ],
)
def test_an_override_drops_the_keys_that_no_longer_apply(override, kept):
    model = {"pretrained": "org/a", "revision": "v1", "train": "lora", "lora": {"rank": 2}}
    scenario = {"data": {"name": "mrda"}, "model": model | {"dropout": True}}
    assert load_scenario(scenario, [override]).model.model_fields_set == kept
    assert load_scenario("mnist_2party", ["model.pretrained=org/a"]).model.name is None


@pytest.mark.parametrize(
    ("given", "is_path"), [("base", True), ("./gone", True), ("org/base", False), ("gpt2", False)]
)
def test_a_folder_is_relative_to_the_scenario(tmp_path, given, is_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "s.yaml").write_text(f"data: {{name: mrda}}\nmodel: {{pretrained: {given}}}")
    found = load_scenario(tmp_path / "s.yaml").model.pretrained
    assert found == (str(tmp_path / given) if is_path else given)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "neither a folder nor a name"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "never loaded"),
        (lambda f: (f / "model.safetensors").write_bytes(b"version https://git-lfs"), "damaged"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "cannot read"),
        (lambda f: (f / "config.json").write_text("[]"), "no JSON object"),
        (lambda f: (f / "tokenizer.json").unlink(), "has no tokenizer"),
        (lambda f: (f / "adapter_config.json").touch(), "holds an adapter"),
        (lambda f: configure(f, n_layer=3), "would be left random"),
        (lambda f: configure(f, n_layer=100, n_embd=2048), "more than the limit"),
        (lambda f: configure(f, quantization_config={"bits": 4}), "quantised"),
        (lambda f: configure(f, transformers_weights="adapter_model.bin"), "renamed"),
        (lambda f: configure(f, model_type="t5", is_encoder_decoder=True), "single stack"),
    ],
)
def test_unfit_folders(build, folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=f"model.pretrained: .*{message}"):
        build(folder, "language_model", train="lora")


def test_an_index_cannot_name_a_pickle(build, folder):
    (folder / "model.safetensors").rename(folder / "shard.bin")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "shard.bin"}}')
    with pytest.raises(InputError, match="never loaded"):
        build(folder, "language_model")


def test_a_models_own_code_is_never_run(build, folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    configure(folder, auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    assert type(build(folder, "language_model").module.model).__name__ == "GPT2LMHeadModel"
    configure(folder, model_type="own")
    with pytest.raises(InputError, match="its own code, which is never run"):
        build(folder, "language_model")
    assert not (folder / "ran").exists()


def test_a_model_of_the_wrong_kind(build, tiny_gpt2, tiny_bert, tiny_resnet, small):
    for folder, use, message in (
        (tiny_bert, "language_model", "does not predict the next token.*distilgpt2"),
        (tiny_resnet, "text", "reads images.*a text model"),
        (tiny_gpt2, "images", "reads text.*an image model"),
    ):
        with pytest.raises(InputError, match=message):
            build(folder, use)
    with pytest.raises(InputError, match="neither texts nor images"):
        check(load_scenario(small(model={"pretrained": tiny_bert})))


def test_settings_that_do_not_fit_the_model(build, tiny_gpt2, tiny_resnet, monkeypatch):
    with pytest.raises(InputError, match=r"'c_atn' names no layer.*'c_attn'"):
        build(tiny_gpt2, "text", train="lora", lora={"targets": ["c_fc", "c_atn"]})
    with pytest.raises(InputError, match=r"no usual choice for resnet.*convolution"):
        build(tiny_resnet, "images", train="lora")
    with pytest.raises(InputError, match=r"model\.revision: .* is a folder"):
        build(tiny_gpt2, "text", revision="main")
    monkeypatch.setattr(building, "MAX_PARAMETERS", 10_000)
    with pytest.raises(InputError, match=r"that can be trained\. Use model\.train: lora or head"):
        build(tiny_gpt2, "text")
    assert build(tiny_gpt2, "text", train="head").size < 10_000


@pytest.fixture
def hub(monkeypatch, tmp_path, tiny_gpt2):
    """A stand-in for the Hub's client, with an empty cache. It raises `hub.error`, if set."""
    import huggingface_hub

    state = SimpleNamespace(error=None, patterns=[], home=tmp_path / "hub" / "models--org--tiny")

    def download(name, revision, allow_patterns):
        if state.error:
            raise state.error
        state.patterns += allow_patterns
        snapshot = state.home / "snapshots" / COMMIT
        snapshot.mkdir(parents=True, exist_ok=True)
        (state.home / "refs").mkdir(exist_ok=True)
        (state.home / "refs" / "main").write_text(COMMIT)
        for pattern in allow_patterns:
            for file in type(tmp_path)(tiny_gpt2).glob(pattern):
                shutil.copy(file, snapshot)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    return state


def test_a_download_is_announced_and_not_repeated(build, hub, capsys):
    with pytest.raises(InputError, match="reads text"):
        build("org/tiny", "images")
    assert "model.safetensors" not in hub.patterns
    assert build("org/tiny", "language_model").pretrained.source.revision == COMMIT
    assert "Downloading the weights of org/tiny" in capsys.readouterr().err
    assert not [each for each in hub.patterns if each.endswith((".bin", ".py", "*"))]
    hub.error = OSError("no connection")
    build("org/tiny", "language_model")
    assert "Downloading" not in capsys.readouterr().err


def test_trained_weights_keep_to_their_commit_when_main_moves(build, hub, tmp_path):
    trained = build("org/tiny", "language_model", train="lora").to_safetensors()
    (path := tmp_path / "trained.safetensors").write_bytes(trained)
    shutil.copytree(hub.home / "snapshots" / COMMIT, hub.home / "snapshots" / ("f" * 40))
    (hub.home / "refs" / "main").write_text("f" * 40)
    again = build("org/tiny", "language_model", train="lora", weights=str(path))
    assert again.pretrained.source.revision == COMMIT
    with pytest.raises(InputError, match=f"has changed.*Set model.revision: {COMMIT}"):
        build("org/tiny", "language_model", train="lora", weights=str(path), revision="main")


@pytest.mark.parametrize(
    ("kind", "status", "message"),
    [
        ("RepositoryNotFoundError", 401, "offers no model of that name"),
        ("RevisionNotFoundError", 404, "model.revision: org/tiny has no revision"),
        ("GatedRepoError", 403, "is gated"),
        ("LocalEntryNotFoundError", None, "could not be downloaded.*the connection"),
    ],
)
def test_failed_downloads(hub, kind, status, message):
    from huggingface_hub import errors

    hub.error = getattr(errors, kind).__new__(getattr(errors, kind))
    hub.error.response = SimpleNamespace(status_code=status)
    with pytest.raises(InputError, match=message):
        locate(ModelConfig(pretrained="org/tiny"))
