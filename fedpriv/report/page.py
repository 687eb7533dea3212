"""What the run's and the sweep's reports share: templates, figures and embedded files."""

import base64
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from fedpriv.report import threats, wording
from fedpriv.report.run import servers
from fedpriv.storage import write_atomically


@dataclass(frozen=True)
class Figure:
    name: str
    """The file name that it is saved under, without `.svg`."""
    caption: str
    svg: str


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


def write_page(folder: Path, template: str, *, shareable: bool, **context: Any) -> Path:
    path = folder / ("report-shareable.html" if shareable else "report.html")
    text = render(template, shareable=shareable, **context)
    write_atomically(path, text.encode(errors="replace"))
    return path


def data_uri(content: bytes | str, media_type: str) -> str:
    encoded = base64.b64encode(content.encode() if isinstance(content, str) else content)
    return f"data:{media_type};base64,{encoded.decode()}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        words=wording, threats=threats, servers=servers, version=version("fedpriv")
    )
    environment.filters.update(data_uri=data_uri, number=wording.number)
    return environment
