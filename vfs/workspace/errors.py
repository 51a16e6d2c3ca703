"""The error for an invalid workspace definition."""

from vfs.errors import escape_unprintable


class DefinitionError(ValueError):
    """A definition is invalid: `field` names the argument, and `rule` states the requirement.

    For a definition in TypeScript, `file` is the path of the module in the repository.
    """

    def __init__(self, field: str, rule: str, file: str | None = None) -> None:
        super().__init__(field, rule)
        self.file = file
        self.field = field
        self.rule = rule

    def __str__(self) -> str:
        prefix = "" if self.file is None else f"{self.file}: "
        return escape_unprintable(f"{prefix}{self.field}: {self.rule}")


def make_type_error(field: str, expected: str, value: object) -> DefinitionError:
    """Return the error for a `field` whose `value` is not of the type that `expected` describes."""
    return DefinitionError(field, f"must be {expected}, not {type(value).__name__}")
