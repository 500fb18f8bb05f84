"""One case, as a person writes it."""

import re
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, StringConstraints

from longwatch.journal.events import Trigger
from longwatch.journal.ledger import digest
from longwatch.tools.errors import Category


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _named(value: Any) -> Any:
    return {"tool": value} if isinstance(value, str) else value


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


_Text = Annotated[str, StringConstraints(pattern=r"\S")]
_Texts = Annotated[list[_Text], BeforeValidator(_listed)]


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True)


class CallPattern(_Strict):
    tool: _Text
    arguments: dict[str, Any] = {}

    def fits(self, tool: str, arguments: Any) -> bool:
        return tool == self.tool and includes(arguments, self.arguments, coerce=True)

    def __str__(self) -> str:
        return f"{self.tool} {self.arguments}" if self.arguments else self.tool


class Canned(CallPattern):
    result: Any = None
    error: Category | None = None


class Sender(_Strict):
    id: _Text
    scopes: _Texts = []
    customer: str | None = None


_Calls = Annotated[list[Annotated[CallPattern, BeforeValidator(_named)]], BeforeValidator(_listed)]
_EXPECTATIONS = ("text", "says", "never_says", "matches", "output", "calls", "never_calls", "escalates", "status")


class Case(_Strict):
    id: _Text
    input: Annotated[_Texts, pydantic.Field(min_length=1)]
    note: str = ""
    draft: bool = False
    actor: Sender | None = None
    results: list[Canned] = []
    refused: bool = False
    text: _Text | None = None
    says: _Texts = []
    never_says: _Texts = []
    matches: Annotated[_Text, AfterValidator(_compiles)] | None = None
    output: Any = None
    calls: _Calls = []
    never_calls: _Calls = []
    escalates: bool | Trigger | None = None
    status: Literal["answered", "waiting", "handed_off"] | None = None

    @pydantic.model_validator(mode="after")
    def _can_fail(self) -> Self:
        stated = [name for name in _EXPECTATIONS if getattr(self, name) not in (None, [], {})]
        if not (self.draft or stated or self.output == []):
            what = "does not say how to tell a refusal" if self.refused else "expects nothing"
            raise ValueError(f"it {what}; give one of {', '.join(_EXPECTATIONS)}")
        return self

    @property
    def digest(self) -> str:
        """Of what the case means, so that layout, key order, comments and `note` are no change."""
        return digest(self.model_dump(exclude_defaults=True, exclude={"note"}))


def includes(actual: Any, expected: Any, coerce: bool = False) -> bool:
    """Equality, except that a table need only have the expected keys. With `coerce`, "300" is 300, as for a tool."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            includes(actual.get(key), value, coerce) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return (
            isinstance(actual, list)
            and len(actual) == len(expected)
            and all(includes(one, other, coerce) for one, other in zip(actual, expected, strict=True))
        )
    if coerce and isinstance(expected, int | float):
        try:
            actual = pydantic.TypeAdapter(type(expected)).validate_python(actual)
        except pydantic.ValidationError:
            return False
    return isinstance(actual, bool) == isinstance(expected, bool) and bool(actual == expected)
