"""The kinds of value that keys take, and the base class of every section."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidatorFunctionWrapHandler, WrapValidator

from fedpriv.usercode.objects import OBJECT, PythonObject, capture, is_object

Observer = Literal["public", "participant", "server"]
Level = Literal["class", "participant", "record"]
Unit = Literal["record", "person", "participant"]
Accountant = Literal["prv", "rdp", "zcdp", "advanced", "naive"]

Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(gt=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


def _keeping_objects(value: Any, validate: ValidatorFunctionWrapHandler) -> str:
    """pydantic would return the bare text of an object that was passed from Python."""
    value = capture(value) if is_object(value) and not isinstance(value, BaseModel) else value
    return value if isinstance(value, PythonObject) else validate(value)


TextOrObject = Annotated[str, WrapValidator(_keeping_objects)]
Factory = Annotated[
    str,
    Field(pattern=rf"^((.+\.py|[A-Za-z_][\w.]*):[A-Za-z_]\w*|{OBJECT}:\w+)$"),
    WrapValidator(_keeping_objects),
]


class Section(BaseModel):
    """A frozen mapping that refuses unknown keys, values of the wrong type, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def _one_of(self, *keys: str, required: bool = True) -> None:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} exclude each other. Keep one")
        if required and not given:
            raise ValueError(f"set one of {', '.join(keys)}")

    def _only_with(self, condition: bool, setting: str, *keys: str) -> None:
        for key in keys:
            if not condition and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} applies only with {setting}. Remove it, or set that")
