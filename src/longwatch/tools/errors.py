"""How a tool fails, and how the model is told."""

from typing import Literal, get_args

from longwatch.errors import ConfigError, LongwatchError

Category = Literal["transient", "validation", "permission", "not_found", "business", "internal"]


class ToolError(LongwatchError):
    """Raise this to say that the tool did nothing, and why. The model reads the message."""

    def __init__(self, message: str, category: Category = "business", *, retryable: bool | None = None) -> None:
        super().__init__(message)
        if category not in get_args(Category):
            raise ConfigError(f"A ToolError's category is one of {get_args(Category)}, not {category!r}.")
        self.category = category
        self.retryable = category == "transient" if retryable is None else retryable


class DeadlinePassed(TimeoutError):
    pass


_MOST_CHARS = 4_000
_BY_TYPE: list[tuple[tuple[type[BaseException], ...], Category]] = [
    ((TimeoutError, ConnectionError), "transient"),
    ((PermissionError,), "permission"),
    ((FileNotFoundError,), "not_found"),
    ((ValueError,), "validation"),
]
_BY_STATUS: dict[int, Category] = {
    **dict.fromkeys((400, 422), "validation"),
    **dict.fromkeys((401, 403), "permission"),
    **dict.fromkeys((408, 429, 500, 502, 503, 504, 529), "transient"),
    404: "not_found",
    409: "business",
}


def as_tool_error(error: BaseException) -> ToolError:
    """Sort any exception into a category, knowing only the conventions that HTTP libraries share."""
    if isinstance(error, ToolError):
        return error
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    category: Category = "transient" if "Timeout" in names or "Connect" in names else "internal"
    category = next((found for types, found in _BY_TYPE if isinstance(error, types)), category)
    category = _BY_STATUS.get(status, category) if isinstance(status, int) else category
    text = f"{type(error).__name__}: {error}"
    if isinstance(status, int) and str(status) not in text:
        text = f"HTTP {status}. {text}"
    if len(text) > _MOST_CHARS:  # at a space, since half of a secret would escape redaction
        text = f"{text[:_MOST_CHARS].rpartition(' ')[0]}…"
    return ToolError(text, category)


def error_result(category: str, message: str, retryable: bool) -> dict[str, object]:
    return {"error": category, "retryable": retryable, "message": message}
