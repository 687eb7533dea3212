"""The accountant's one error."""


class AccountingError(ValueError):
    """A value out of range, or a target that no noise meets. The message gives the remedy."""

    argument: str | None = None
    """The name of the value that was out of range."""


def require(condition: bool, name: str, value: object, expected: str) -> None:
    if not condition:
        error = AccountingError(f"{name} is {value!r}, but it must be {expected}.")
        error.argument = name
        raise error
