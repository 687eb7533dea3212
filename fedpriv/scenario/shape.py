"""Walk the schema's types alongside a document."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

Key = tuple[str | int, ...]


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, without None and without constraints."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [each for member in get_args(annotation) for each in alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def section_of(annotation: Any) -> type[BaseModel] | None:
    for each in alternatives(annotation):
        if get_origin(each) is None and isinstance(each, type) and issubclass(each, BaseModel):
            return each
    return None


def is_open(section: type[BaseModel]) -> bool:
    """Whether it takes keys besides its own, as an attack takes its options."""
    return section.model_config.get("extra") == "allow"


def holds(annotation: Any, container: type) -> bool:
    return any(get_origin(each) is container for each in alternatives(annotation))


def child(annotation: Any, name: str | int) -> Any:
    """The type of one key or item, or `Any` where the schema does not say."""
    if section := section_of(annotation):
        field = section.model_fields.get(str(name))
        return field.annotation if field else Any
    for each in alternatives(annotation):
        if get_origin(each) in (list, dict):
            return get_args(each)[-1]
    return Any


def sections(model: type[BaseModel], key: Key = ()) -> Iterator[tuple[Key, type[BaseModel]]]:
    """The model and each section inside it, with its key. `N` and `NAME` stand for an item."""
    yield key, model
    for name, field in model.model_fields.items():
        if section := section_of(field.annotation):
            yield from sections(section, (*key, name))
        elif section := section_of(child(field.annotation, 0)):
            item = "NAME" if holds(field.annotation, dict) else "N"
            yield from sections(section, (*key, name, item))
