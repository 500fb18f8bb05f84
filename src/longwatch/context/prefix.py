"""Tools and system prompt: the start of every request, frozen between folds and shared between sessions."""

import copy
from typing import Any

import msgspec
from msgspec import Struct

from longwatch.context.window import BYTES_PER_TOKEN
from longwatch.journal.events import Block, Configured

_TOOL_PROMPT_TOKENS, _TOOL_PROMPT_BOUND = 350, 1_000  # the API's own instructions for using tools
_SERVER_TOOL_BOUND = 10_000  # a server tool's definition is not in the request
_MOST_MARKERS = 2  # the others are for the newest message, and for the last write when lookback cannot reach it


def marker(ttl: str) -> dict[str, str]:
    return {"type": "ephemeral", "ttl": ttl} if ttl == "1h" else {"type": "ephemeral"}


class Prefix(Struct, dict=True):
    config: Configured

    def __post_init__(self) -> None:
        tools = self.config.tools
        size = len(msgspec.json.encode([tools, self.config.system]))
        self.tokens = size / BYTES_PER_TOKEN + _TOOL_PROMPT_TOKENS * bool(tools)
        self.bound = size + _TOOL_PROMPT_BOUND + _SERVER_TOOL_BOUND * sum("input_schema" not in tool for tool in tools)
        self._rendered: dict[str | None, tuple[bytes, int]] = {}

    def same_as(self, config: Configured) -> bool:
        """Whether thinking made under this prefix is still valid under `config`."""
        own, other = ([*map(unmarked, (*each.tools, *each.system))] for each in (self.config, config))
        return own == other

    def render(self, ttl: str | None) -> tuple[bytes, int]:
        """The JSON members, each followed by a comma, and how many cache markers they hold."""
        if ttl not in self._rendered:
            members = copy.deepcopy({"tools": self.config.tools, "system": self.config.system})
            count = _place_markers([*members["tools"], *members["system"]], ttl)
            wire = b"".join(b'"%s":%s,' % (name.encode(), msgspec.json.encode(v)) for name, v in members.items() if v)
            self._rendered[ttl] = (wire, count)
        return self._rendered[ttl]


def unmarked(block: Block) -> Block:
    return {name: value for name, value in block.items() if name != "cache_control"}


def _place_markers(blocks: list[Block], ttl: str | None) -> int:
    """Keep the caller's last markers and add one at the end. A 1-hour marker may not follow a 5-minute one."""
    theirs = [block.pop("cache_control", None) for block in blocks]
    last = max((n for n, block in enumerate(blocks) if not block.get("defer_loading")), default=None)
    if ttl is None or last is None:
        return 0
    places = sorted({n for n, own in enumerate(theirs) if own} | {last})[-_MOST_MARKERS:]
    for n in reversed(places):
        ttl = "1h" if (theirs[n] or {}).get("ttl") == "1h" else ttl
        blocks[n]["cache_control"] = marker(ttl)
    return len(places)


def first_difference(old: Configured, new: Configured) -> tuple[str, str] | None:
    """The earliest change that the cache would notice: its kind, and where it is."""
    for n, (before, after) in enumerate(zip([*old.tools, {}], [*new.tools, {}], strict=False)):
        if _bytes(before) != _bytes(after):
            was, now = before.get("name", "absent"), after.get("name", "absent")
            return "tools_changed", f"tool {now!r} was edited" if was == now else f"tool {n} was {was!r}, now {now!r}"
    if _bytes(old.system) != _bytes(new.system):
        was, now = ("\n".join(block.get("text", "") for block in config.system) for config in (old, new))
        at = next((n for n, (a, b) in enumerate(zip(was, now, strict=False)) if a != b), min(len(was), len(now)))
        return (
            "system_changed",
            f"the system prompt differs from character {at}: {was[at:][:40]!r}, now {now[at:][:40]!r}",
        )
    for name in ("thinking", "output_config", "speed"):
        if old.options.get(name) != new.options.get(name):
            return "options_changed", f"{name} was {old.options.get(name)}, now {new.options.get(name)}"
    return None


def _bytes(value: Any) -> bytes:
    return msgspec.json.encode(value)  # unlike ==, this notices the order of keys, as the cache does
