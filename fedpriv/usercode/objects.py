"""Objects that were passed from Python, as values of a scenario.

A scenario stays plain text. An object stands in it as `<object DIGEST>:Name`, a string that also
carries the object. So whatever compares, stores or shows scenarios needs to know nothing of them.
"""

import copy
import inspect
import pickle
import re
import sys
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from fedpriv.errors import InputError, describe_error
from fedpriv.usercode.fingerprints import fingerprint, is_frame, is_users_module

OBJECT = r"<object [0-9a-f]{12}>"
_TEXT = re.compile(rf"{OBJECT}:\w+")
_RECENT_BYTES = 512 << 20

_alive: WeakValueDictionary[str, "PythonObject"] = WeakValueDictionary()
_recent: dict[str, "PythonObject"] = {}
"""The latest objects, oldest first, so that a run's folder can be opened in the same session."""


class PythonObject(str):
    """The text that stands for an object, with that object."""

    value: Any
    size: int = 0
    """About how many bytes it holds."""
    problem: str = ""
    """Why it did not reach this process, if it did not."""
    _pickled: tuple[bytes, str] | None = None

    @property
    def is_frame(self) -> bool:
        return is_frame(self.value)

    def as_it_is_now(self) -> "PythonObject":
        """Code is not copied, so the global variables that it reads may have changed since."""
        return self if self.problem or self.is_frame else _named(self.value)

    def __deepcopy__(self, memo: Any) -> "PythonObject":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A failure is reported only where the object is needed: a forked worker has it already.
        if self._pickled is None:
            import cloudpickle

            try:
                self._pickled = (cloudpickle.dumps(self.value), self.problem)
            except Exception as error:
                self._pickled = (b"", describe_error(error))
        return _received, (str(self), *self._pickled)


def is_code(value: Any) -> bool:
    """Whether it is a class or a function, as against something that has been built."""
    is_wrapper = hasattr(value, "__wrapped__") and callable(value)
    return isinstance(value, type | partial) or inspect.isroutine(value) or is_wrapper


def is_object(value: Any) -> bool:
    """Whether it may be a model, an attack, a DataFrame or the like. A date or a set is not."""
    package = type(value).__module__.partition(".")[0]
    is_known = package in sys.stdlib_module_names or package == "numpy"
    return not isinstance(value, str) and (callable(value) or not is_known)


def names_object(text: str) -> bool:
    return _TEXT.fullmatch(text) is not None


def capture(value: Any) -> PythonObject:
    """Anything but code is copied, so that neither side sees the other's later changes.

    Raises ValueError if it cannot be copied.
    """
    if not is_code(value):
        try:
            value = copy.deepcopy(value)
        except Exception as error:
            raise ValueError(
                f"this {type(value).__name__} cannot be copied ({describe_error(error)}). "
                "Pass its class, or a function that builds it"
            ) from error
    return _named(value)


def recall(text: str) -> str:
    """The object of a stored scenario's text, if this session still has it unchanged."""
    known = _alive.get(text)
    return known if known is not None and known.as_it_is_now() == text else text


def object_of(text: str, key: str) -> Any:
    """The object that a scenario's text stands for; `key` is the scenario key."""
    found, name = text if isinstance(text, PythonObject) else recall(text), text.partition(":")[2]
    if not isinstance(found, PythonObject):
        raise InputError(
            f"{key}: this {name} was passed from Python, and a scenario file does not hold it. "
            f"From Python, pass it again, as in overrides={{{key!r}: ...}}. Or put it in a file, "
            "and name that here."
        )
    if found.problem:
        raise InputError(
            f"{key}: {name} could not be sent to a worker ({found.problem}). Keep open files, "
            "locks and connections out of it and of the global variables that it uses."
        )
    return found.value


def send_by_value(module: ModuleType) -> None:
    """Have the user's own module travel with its objects, since a worker may not have its file."""
    if module.__name__ != "__main__" and is_users_module(module.__name__):
        import cloudpickle

        cloudpickle.register_pickle_by_value(module)


def _named(value: Any) -> PythonObject:
    found = fingerprint(value)
    for module in found.modules:
        send_by_value(module)
    text = f"<object {found.digest[:12]}>:{_name(value)}"
    named = PythonObject(text)
    named.value, named.size = value, found.size
    _recent.pop(text, None)
    _alive[text] = _recent[text] = named
    while len(_recent) > 1 and sum(each.size for each in _recent.values()) > _RECENT_BYTES:
        del _recent[next(iter(_recent))]
    return named


def _name(value: Any) -> str:
    while isinstance(value, partial):
        value = value.func
    name = getattr(value, "__name__", "") if is_code(value) else type(value).__name__
    return re.sub(r"\W", "", name, flags=re.ASCII) or "unnamed"


def _received(text: str, pickled: bytes, problem: str) -> PythonObject:
    # Unpickling a notebook's class where it is defined already would overwrite its methods.
    if (known := _alive.get(text)) is not None:
        return known
    received = PythonObject(text)
    received.value, received.problem, received._pickled = None, problem, (pickled, problem)
    if not problem:
        try:
            received.value = pickle.loads(pickled)
        except Exception as error:
            received.problem = describe_error(error)
    _alive[text] = received
    return received
