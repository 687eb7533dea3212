"""The optional libraries behind pretrained models."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from fedpriv.errors import InputError

LIBRARIES = ("transformers", "peft", "huggingface_hub")


def missing_libraries() -> list[str]:
    """Those of the extra `pretrained` that are not installed. None of them is imported."""
    return [name for name in LIBRARIES if not _is_installed(name)]


def _is_installed(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except (ImportError, ValueError):
        return False


def install_command() -> str:
    """fedpriv is on no package index, so the extra is installed from the project's folder."""
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    checkout = Path(__file__).parents[3]
    if (checkout / "pyproject.toml").is_file():
        return f"{pip} -e {shlex.quote(f'{checkout}[pretrained]')}"
    return f"{pip} '.[pretrained]' (in fedpriv's source folder)"


def require_extra() -> None:
    if missing := missing_libraries():
        raise InputError(
            f"model.pretrained needs the extra fedpriv[pretrained], and {missing[0]} is not "
            f"installed. Run: {install_command()}"
        )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' progress bars, and its notes on matters that fedpriv checks itself."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    # The bars' switch also belongs to the Hub's client, whose environment variable overrides it.
    hook = logging.set_tqdm_hook(
        lambda bar, arguments, options: bar(*arguments, **options | {"disable": True})
    )
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)
