"""All that is fixed before an app runs, and the loading of its two halves."""

import importlib
from dataclasses import dataclass
from typing import TypeVar

from flwr.app import Context, RecordDict

from fedpriv.apps.isolation import Host, failure
from fedpriv.apps.project import Project
from fedpriv.apps.watching.observations import Mechanism
from fedpriv.errors import InputError
from fedpriv.federation.transport.identity import RUN_ID
from fedpriv.streams import Streams

App = TypeVar("App")

FIRST_NODE_ID = 1000
"""Flower keeps small ids for itself."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    host: Host
    streams: Streams
    declared: Mechanism | None = None
    data: str | None = None
    """`module:function` that returns a node's records."""

    @property
    def project(self) -> Project:
        return self.host.project

    def context(self, node: int | None, state: RecordDict) -> Context:
        """A node's context as Flower's simulation gives it or, for None, the server's."""
        config = dict(self.project.run_config)
        if node is None:
            return Context(RUN_ID, RUN_ID, {}, state, config)
        place = {"partition-id": node, "num-partitions": self.project.nodes}
        return Context(RUN_ID, FIRST_NODE_ID + node, dict(place), state, config)

    def load(self, reference: str, kind: type[App]) -> App:
        """Import `module:attribute`. This runs the app's code."""
        name, _, attribute = reference.partition(":")
        title = f"The {kind.__name__}"
        try:
            module = importlib.import_module(name)
        except BaseException as error:
            if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                raise InputError(
                    f"pyproject.toml names {reference} as the {kind.__name__}, but "
                    f"{self.project.folder} has no module {name!r}. Check it."
                ) from None
            raise failure(self.host, error, title) from None
        app: object = module
        for part in attribute.split("."):
            app = getattr(app, part, None)
        if not isinstance(app, kind):
            raise InputError(f"pyproject.toml names {reference}, which is no {kind.__name__}.")
        return app
