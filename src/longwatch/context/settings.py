"""The context engine's settings, and the limits they come to on one model."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from longwatch.errors import ConfigError
from longwatch.model.table import Spec

LEAST_RESULT_CHARS = 8_000
MOST_FACTS_CHARS = 40_000


@dataclass(frozen=True, kw_only=True)
class Context:
    """The defaults suit chats and tool loops. `Context.for_documents()` suits work on long sources."""

    reserve_tokens: int = 16_000
    """Room for the reply, and `max_tokens` unless the agent sets it."""
    ceiling_tokens: int = 150_000
    """Fold before this even when the window is larger, since recall worsens as context grows. A heuristic."""
    fold: Literal["priced", "when_full"] = "priced"
    keep_steps: int = 10
    keep_tokens: int = 20_000
    result_chars: int = 8_000
    step_chars: int = 64_000
    """For all the results of one step, though each still gets 8,000 characters if the window allows."""
    words_tokens: int = 4_000
    """What a fold keeps verbatim, chosen by priority."""
    task_tokens: int = 8_000
    index_tokens: int = 12_000
    actions_tokens: int = 600
    summary: Literal["auto", "own"] = "auto"
    """"auto" uses the server's compaction where the model has it."""
    count: Literal["when_needed", "always"] = "when_needed"
    cache: Literal["auto", "5m", "1h", "off"] = "auto"
    notes: bool = False
    """Give the model a `note` tool for rules, promises and findings."""
    compact_at_tokens: int | None = None
    """Let the server compact at this size, in place of priced folds."""
    clear_tool_results: dict[str, Any] | None = None
    """Server-side clearing: any of `at_tokens`, `keep`, `at_least_tokens` and `exclude_tools`."""
    clear_thinking: int | None = None
    """Server-side clearing: how many turns keep their thinking."""

    @classmethod
    def for_chat(cls, **changes: Any) -> Self:
        return cls(**changes)

    @classmethod
    def for_documents(cls, **changes: Any) -> Self:
        """More room for sources, the first task and long answers; less for what was said."""
        preset: dict[str, Any] = {
            "reserve_tokens": 32_000,
            "keep_tokens": 60_000,
            "result_chars": 160_000,
            "step_chars": 320_000,
            "task_tokens": 50_000,
            "words_tokens": 2_000,
        }
        return cls(**(preset | changes))

    def __post_init__(self) -> None:
        choices = {
            "fold": ("priced", "when_full"),
            "summary": ("auto", "own"),
            "count": ("when_needed", "always"),
            "cache": ("auto", "5m", "1h", "off"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ConfigError(f"Context.{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        least = {"reserve_tokens": 1, "ceiling_tokens": 1_000, "keep_steps": 1, "result_chars": 500, "step_chars": 500}
        least |= dict.fromkeys(("keep_tokens", "words_tokens", "task_tokens", "index_tokens", "actions_tokens"), 0)
        for name, minimum in least.items():
            _at_least(name, getattr(self, name), minimum)
        for name, minimum in (("compact_at_tokens", 50_000), ("clear_thinking", 1)):
            if getattr(self, name) is not None:
                _at_least(name, getattr(self, name), minimum)
        if not isinstance(self.clear_tool_results, dict | None):
            raise ConfigError("Context.clear_tool_results is a dict of settings; {} takes the defaults.")
        for name, value in (self.clear_tool_results or {}).items():
            if name in ("at_tokens", "keep", "at_least_tokens"):
                _at_least(f"clear_tool_results[{name!r}]", value, 0 if name == "keep" else 1)
            elif name != "exclude_tools" or not isinstance(value, list) or not all(isinstance(v, str) for v in value):
                raise ConfigError(
                    f"Context.clear_tool_results cannot use {name}={value!r}. It takes the numbers at_tokens, keep "
                    "and at_least_tokens, and the list of names exclude_tools."
                )

    def server_edits(self) -> list[dict[str, Any]]:
        """The API's `context_management.edits`, in the order that it requires."""
        edits: list[dict[str, Any]] = []
        if self.clear_thinking:
            keep = {"type": "thinking_turns", "value": self.clear_thinking}
            edits.append({"type": "clear_thinking_20251015", "keep": keep})
        if (clear := self.clear_tool_results) is not None:
            edits.append(
                {
                    "type": "clear_tool_uses_20250919",
                    "trigger": {"type": "input_tokens", "value": clear.get("at_tokens", 100_000)},
                    "keep": {"type": "tool_uses", "value": clear.get("keep", 3)},
                    # Each clearing rewrites the cache, so a small one costs more than it saves.
                    "clear_at_least": {"type": "input_tokens", "value": clear.get("at_least_tokens", 20_000)},
                    "exclude_tools": clear.get("exclude_tools", []),
                }
            )
        if self.compact_at_tokens:
            # Without the pause, the model would answer once from a summary that has no facts in it.
            trigger = {"type": "input_tokens", "value": self.compact_at_tokens}
            edits.append({"type": "compact_20260112", "trigger": trigger, "pause_after_compaction": True})
        return edits


def _at_least(name: str, value: object, minimum: int) -> None:
    if type(value) is not int or value < minimum:
        raise ConfigError(f"Context.{name} must be a whole number of at least {minimum:,}, not {value!r}.")


@dataclass(frozen=True)
class Limits:
    max_tokens: int
    budget: int  # for system, tools, messages, thinking and media together
    ceiling: int
    max_bytes: int
    max_media: int
    prefix_tokens: int = 0  # what the system prompt and tools take of the budget

    @classmethod
    def of(cls, spec: Spec, context: Context, max_tokens: int | None, max_bytes: int, prefix_tokens: int = 0) -> Self:
        wanted = max_tokens or min(context.reserve_tokens, spec.window // 5)
        reserve = min(wanted, spec.max_output, spec.window // 2)
        budget = spec.window - reserve - spec.window // 50  # the margin is for count_tokens being an estimate
        ceiling = budget
        if context.fold == "priced":
            ceiling = min(budget, context.ceiling_tokens)
            if spec.prices and spec.prices.long:  # past this size the whole request is billed at a higher rate
                ceiling = min(ceiling, spec.prices.long[0] * 19 // 20)
        return cls(reserve, budget, ceiling, max_bytes * 19 // 20, spec.max_media, prefix_tokens)

    def result_chars(self, context: Context, calls: int) -> int:
        """The cap on each result of a step."""
        wanted = min(context.result_chars, max(LEAST_RESULT_CHARS, context.step_chars // calls))
        # A character can be a whole token, as in Chinese, and the results must still leave room for the rest.
        return max(200, min(wanted, (self.budget - self.prefix_tokens) // (2 * calls)))

    @property
    def facts_chars(self) -> int:
        return min(MOST_FACTS_CHARS, self.budget // 2)
