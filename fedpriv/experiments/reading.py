"""Read a scenario's data, which a command may begin while it is still importing the rest."""

from concurrent.futures import Future
from threading import Thread

from fedpriv.data import Dataset, load_dataset
from fedpriv.models.pretrained import tokenizer_loader
from fedpriv.scenario.schema import Scenario
from fedpriv.streams import Streams

# Reading these runs no code of the user's, and is mostly unpacking, which releases the GIL.
_WORTH_A_THREAD = ("mnist", "fashion-mnist", "cifar100")

_ahead: dict[str, Future[Dataset]] = {}


def read_ahead(scenario: Scenario) -> None:
    """Start reading in a thread. The next `dataset_of` these data gives its result or its error."""
    if scenario.data.name not in _WORTH_A_THREAD:
        return
    future: Future[Dataset] = Future()

    def read() -> None:
        try:
            future.set_result(_read(scenario))
        except BaseException as error:
            future.set_exception(error)

    _ahead.clear()
    _ahead[_key(scenario)] = future
    Thread(target=read, daemon=True).start()


def dataset_of(scenario: Scenario) -> Dataset:
    future = _ahead.pop(_key(scenario), None) if _ahead else None
    return future.result() if future else _read(scenario)


def _read(scenario: Scenario) -> Dataset:
    streams = Streams.from_seed(scenario.seed).child("data")
    tokenizer = tokenizer_loader(scenario.model)
    return load_dataset(scenario.data, streams, scenario.evaluation.groups, tokenizer)


def _key(scenario: Scenario) -> str:
    return repr((scenario.seed, scenario.data, scenario.evaluation.groups))
