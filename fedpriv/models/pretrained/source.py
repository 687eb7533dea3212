"""Find a pretrained model's files, in a folder or on the Hugging Face Hub, and name their revision.

Only safetensors, JSON and vocabularies are fetched or read: never a pickle, and never code.
"""

import hashlib
import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fedpriv.errors import InputError
from fedpriv.models.pretrained.extra import require_extra
from fedpriv.scenario.schema import ModelConfig

CONFIG, PREPROCESSING = "config.json", "preprocessor_config.json"
HEADER_KEY = "fedpriv.pretrained"
"""In the header of a file of trained weights: the base that they belong to."""
VOCABULARIES = (
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
)
_SMALL_FILES = (
    CONFIG,
    PREPROCESSING,
    *VOCABULARIES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
_WEIGHTS, _INDEX, _SHARDS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
)
_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_DIGEST = "sha256:"


@dataclass(frozen=True)
class Source:
    """One revision of a pretrained model."""

    name: str
    """Its name on the Hub, or its folder."""
    revision: str
    """The commit, or `sha256:` and a digest of the folder's model and tokenizer files."""
    folder: Path
    """Where its files are on this machine."""

    @property
    def is_folder(self) -> bool:
        return self.revision.startswith(_DIGEST)

    def settings(self, file: str) -> dict[str, Any]:
        """The content of one of its JSON files, which is empty if there is no such file."""
        return _read_json(self.folder / file)

    def fetch_weights(self) -> None:
        """The weights come apart from the rest, so that an unfit model is refused before that."""
        if not self.is_folder and not _weight_files(self.folder):
            _download(self.name, self.revision, (_WEIGHTS, _INDEX, _SHARDS), "the weights of ")
        if not _weight_files(self.folder):
            raise _no_safetensors(self.name)

    def on_this_machine(self) -> "Source":
        """The same revision, for a worker that may be on another machine."""
        if not self.is_folder:
            is_here = _weight_files(self.folder)
            return self if is_here else _on_hub(self.name, self.revision)
        if not self.folder.is_dir() or _in_folder(self.folder) != self:
            raise InputError(
                f"model.pretrained: a worker finds {self.name} missing or changed. Every machine "
                "needs the same files at that path, until the run has ended."
            )
        return self


def locate(config: ModelConfig) -> Source:
    """The model that `model.pretrained` names, with its configuration and its tokenizer's files."""
    require_extra()
    name = str(config.pretrained)
    path = Path(name)
    if path.is_dir():
        if config.revision:
            raise InputError(
                f"model.revision: {name} is a folder, which has no revisions. Remove the key."
            )
        return _in_folder(path.absolute())
    if path.is_file():
        raise InputError(
            f"model.pretrained: {name} is a file. Name the folder that holds {CONFIG} and "
            f"{_WEIGHTS}, as save_pretrained writes them."
        )
    if not _NAME.fullmatch(name):
        raise InputError(
            f"model.pretrained: {name!r} is neither a folder nor a name on the Hugging Face Hub. "
            "Check the path, or give a name such as distilbert/distilgpt2."
        )
    return _on_hub(name, config.revision or _revision_in(config.weights, name) or "main")


def _revision_in(weights: str | None, name: str) -> str | None:
    """The commit that a run's file of weights was trained on, which `main` may have moved from."""
    from safetensors import SafetensorError, safe_open

    # A file that cannot be read is reported when its weights are loaded.
    with suppress(OSError, SafetensorError, ValueError, KeyError, TypeError):
        if weights:
            with safe_open(weights, framework="np") as file:
                stored = json.loads((file.metadata() or {})[HEADER_KEY])
            return str(stored["revision"]) if stored["name"] == name else None
    return None


def _in_folder(folder: Path) -> Source:
    if (folder / "adapter_config.json").exists():
        raise InputError(
            f"model.pretrained: {folder} holds an adapter. Name its base model, or merge the two "
            "with peft's merge_and_unload and save that to a new folder."
        )
    if not (folder / CONFIG).is_file():
        raise InputError(
            f"model.pretrained: the folder {folder} has no {CONFIG}. Name one that transformers' "
            "save_pretrained wrote."
        )
    if not (weights := _weight_files(folder)):
        raise _no_safetensors(str(folder))
    files = [*(folder / name for name in _SMALL_FILES if (folder / name).is_file()), *weights]
    try:
        listing = "".join(f"{_file_digest(file)}  {file.name}\n" for file in files)
    except OSError as error:
        raise InputError(f"model.pretrained: {error}. Check the folder's permissions.") from None
    return Source(str(folder), _DIGEST + hashlib.sha256(listing.encode()).hexdigest(), folder)


def _file_digest(file: Path) -> str:
    status = file.stat()
    return _digest_at(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _digest_at(file: Path, *state: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _weight_files(folder: Path) -> list[Path]:
    """The files that transformers will read the weights from, or none unless all are there."""
    if (folder / _WEIGHTS).is_file():
        return [folder / _WEIGHTS]
    shards = _read_json(folder / _INDEX).get("weight_map")
    names = sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else []
    files = [folder / name for name in names]
    is_safe = all(file.suffix == ".safetensors" and file.is_file() for file in files)
    return [folder / _INDEX, *files] if files and is_safe else []


def _no_safetensors(name: str) -> InputError:
    return InputError(
        f"model.pretrained: {name} has no {_WEIGHTS}, whole or in shards. Pickled weights, such "
        "as pytorch_model.bin, are never loaded, since they can run code. If you trust them, load "
        "the model with transformers and write it to a folder with save_pretrained."
    )


def _read_json(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"model.pretrained: cannot read {file} ({error}). Restore it.") from None
    if not isinstance(content, dict):
        raise InputError(f"model.pretrained: {file} holds no JSON object. Restore it.")
    return content


def _on_hub(name: str, revision: str) -> Source:
    """A model that is in the cache is used without a connection, so a name keeps its meaning."""
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(name, CONFIG, revision=revision)
    except ValueError as error:
        raise InputError(f"model.pretrained: {error} Check the name.") from None
    folder = Path(found).parent if isinstance(found, str) else None
    if not folder or not any((folder / file).is_file() for file in (PREPROCESSING, *VOCABULARIES)):
        folder = _download(name, revision, _SMALL_FILES)
    if not (folder / CONFIG).is_file():
        raise InputError(
            f"model.pretrained: {name} has no {CONFIG}, so transformers cannot load it. Name "
            "another model."
        )
    return Source(name, folder.name, folder)


def _download(name: str, revision: str, files: tuple[str, ...], part: str = "") -> Path:
    from huggingface_hub import constants, snapshot_download

    if not constants.HF_HUB_OFFLINE:
        what = f"{part}{name} from {constants.ENDPOINT} to {constants.HF_HUB_CACHE}"
        print(f"Downloading {what}", file=sys.stderr, flush=True)
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(files)))
    except Exception as error:  # the client's own errors, and those of its HTTP library
        raise _failed_download(name, revision, error) from error


def _failed_download(name: str, revision: str, error: BaseException) -> InputError:
    from huggingface_hub import constants, errors

    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if isinstance(cause, errors.RevisionNotFoundError):
        return InputError(
            f"model.revision: {name} has no revision {revision!r}. Give one of its commits, tags "
            "or branches, or remove the key."
        )
    if isinstance(cause, errors.GatedRepoError):
        return InputError(
            f"model.pretrained: {name} is gated. Accept its terms on the Hugging Face Hub, and "
            "set HF_TOKEN."
        )
    if status in (401, 403, 404):
        at = "" if revision == "main" else f" at the revision {revision!r}"
        return InputError(
            f"model.pretrained: there is no folder {name!r}, and the Hugging Face Hub offers no "
            f"model of that name{at} (HTTP {status}). Check the spelling; a private model needs "
            "HF_TOKEN."
        )
    why = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else str(cause or error)
    return InputError(
        f"model.pretrained: {name!r} is not a folder or in Hugging Face's cache, and could not be "
        f"downloaded ({why.strip().partition(chr(10))[0]}). Check the name and the connection, or "
        "copy the model to this machine and name its folder."
    )
