"""What every pool of workers does: keep results in order, and retry after a worker dies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fedpriv.errors import InputError, RunError, describe_error

_ATTEMPTS = 4


@dataclass(frozen=True)
class Lost:
    """In place of a result: the worker died, so the item has to be tried again."""

    cause: str


class Pool(ABC):
    """Workers that apply one pure function, so an item whose worker dies is simply run again."""

    size: int

    @abstractmethod
    def has_room(self) -> bool: ...

    @abstractmethod
    def submit(self, ticket: int, item: Any) -> None: ...

    @abstractmethod
    def collect(self) -> Iterable[tuple[int, Any]]:
        """Wait for something to happen; return the tickets that ended, with their results."""

    @abstractmethod
    def close(self) -> None: ...

    def map(self, items: Iterable[Any]) -> Iterator[Any]:
        """Results in the items' order. Only a few for each worker are ever held at once."""
        source = enumerate(items)
        open_items: dict[int, Any] = {}
        results: dict[int, Any] = {}
        attempts: dict[int, int] = {}
        retries: list[int] = []
        wanted, exhausted = 0, False
        while not exhausted or open_items:
            while retries and self.has_room():
                self.submit(retries[-1], open_items[retries.pop()])
            while not exhausted and len(open_items) < 4 * self.size and self.has_room():
                if (entry := next(source, None)) is None:
                    exhausted = True
                else:
                    open_items[entry[0]] = entry[1]
                    self.submit(*entry)
            if wanted in results:
                del open_items[wanted]
                yield results.pop(wanted)
                wanted += 1
            elif open_items or not exhausted:
                for ticket, result in self.collect():
                    if not isinstance(result, Lost):
                        results[ticket] = result
                        continue
                    attempts[ticket] = attempts.get(ticket, 0) + 1
                    if attempts[ticket] == _ATTEMPTS:
                        raise RunError(
                            f"A worker died {_ATTEMPTS} times on the same work ({result.cause}). "
                            "It may be out of memory: try fewer workers or a smaller batch."
                        )
                    retries.append(ticket)


def outcome_of(function: Callable[[Any], Any], item: Any) -> tuple[Any, Exception | None]:
    """A result or an error, in a form that survives the way back from a worker."""
    try:
        return function(item), None
    except (InputError, RunError, OSError) as error:
        return None, error
    except Exception as error:
        return None, RunError(describe_error(error))
