"""The two ways a command ends early, each with its exit status."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input, found before training. The message names the key, the cause and the remedy."""

    exit_status = 2


class RunError(RuntimeError):
    """The run failed after it had started."""

    exit_status = 1


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of the choices, or all of them if none is near."""
    valid = sorted(choices)
    nearest = difflib.get_close_matches(word, valid, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(valid)}."


def describe_error(error: BaseException) -> str:
    """Our own errors are whole messages. Any other needs its type to make sense."""
    ours = isinstance(error, InputError | RunError)
    return str(error) if ours else f"{type(error).__name__}: {error}"


@contextmanager
def exit_as_error() -> Iterator[None]:
    """A user's code that calls `sys.exit(0)` would otherwise end a gated run as a success."""
    try:
        yield
    except SystemExit as error:
        raise RunError(f"code that the scenario names called sys.exit({error.code!r}).") from error
