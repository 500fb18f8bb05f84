"""The prompt cache: entries are prefixes that ended at a breakpoint."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from .blocks import TTL_SECONDS, Block, marker_ttl
from .codec import Json, digest
from .memory import Recent
from .parameters import thinking_type
from .prompt import Prompt

LOOKBACK = 20


@dataclass(frozen=True)
class Lookup:
    """What a prompt costs, and the entries that it writes or renews once its response begins."""

    usage: Json
    entries: list[tuple[int, int]]  # Prefix and lifetime in seconds.
    at: float


class Layout:
    """A prompt's blocks in cache order, with the identity and size of the prefix that ends at each."""

    def __init__(self, prompt: Prompt) -> None:
        given = prompt.call.parameters
        output = given.get("output_config", {})
        # Web search is declared as a tool, but is rendered into the system prompt.
        search = [tool for tool in prompt.tools if tool.type.startswith("web_search")]
        tools = [tool for tool in prompt.tools if tool not in search]
        notable = [block for block in prompt.blocks if block.media or block.citable]
        cites = any(enabled for block in notable for _, enabled in block.citable)
        images = any(not item.pages for block in notable for item in block.media)
        thinking = [thinking_type(prompt.call, prompt.model), given.get("thinking", {}).get("budget_tokens")]
        sections = (
            (tools, [prompt.call.platform, prompt.model.answers_as]),
            (search + prompt.system, [given.get("speed", "standard"), cites, output.get("format")]),
            (prompt.blocks, [given.get("tool_choice", {"type": "auto"}), images, thinking, output.get("effort")]),
        )
        self.blocks: list[Block] = []
        self.prefixes: list[int] = []
        self.section_ends: list[tuple[int, int]] = []  # Prefix and number of blocks.
        prefix = 0
        for blocks, settings in sections:
            prefix = hash((prefix, digest(settings)))
            self.prefixes += [prefix := hash((prefix, block.key)) for block in blocks]
            self.blocks += blocks
            self.section_ends.append((prefix, len(self.blocks)))
        self.sizes = list(accumulate([block.tokens for block in self.blocks]))
        self.breakpoints = {place: block.markers[-1] for place, block in enumerate(self.blocks) if block.markers}
        if "cache_control" in given:
            cacheable = (place for place in reversed(range(len(self.blocks))) if not self.blocks[place].is_thinking)
            if (last := next(cacheable, None)) is not None:
                self.breakpoints[last] = marker_ttl(given["cache_control"])


def _lookback(blocks: Sequence[Block], breakpoint: int) -> Iterator[int]:
    positions = 0
    for place in range(breakpoint, -1, -1):
        kind = blocks[place].type
        if place == breakpoint or kind not in ("tool_use", "tool_result") or kind != blocks[place + 1].type:
            positions += 1
        if positions > LOOKBACK:
            return
        yield place


class Cache:
    def __init__(self, *, expires: bool) -> None:
        self._expires = expires
        self._entries: dict[int, tuple[float, int]] = {}  # Prefix: when it expires, and its lifetime.
        self._sweep_at = 1024
        self._answered: Recent[str, tuple[str, list[tuple[int, int]], int]] = Recent()

    def look_up(self, prompt: Prompt, now: float) -> Lookup:
        layout = Layout(prompt)
        sizes, prefixes = layout.sizes, layout.prefixes
        breakpoints = {p: ttl for p, ttl in layout.breakpoints.items() if sizes[p] >= prompt.model.cache_minimum}
        hit = -1
        for breakpoint in breakpoints:
            found = (place for place in _lookback(layout.blocks, breakpoint) if self._lifetime(prefixes[place], now))
            hit = max(hit, next(found, -1))
        read = sizes[hit] if hit >= 0 else 0
        long = max([read, *(sizes[place] for place, ttl in breakpoints.items() if ttl == "1h")])
        cached = max([read, *(sizes[place] for place in breakpoints)])
        # An entry keeps the lifetime that was paid for, whatever marker later lands on it.
        entries = [
            (prefixes[place], self._lifetime(prefixes[place], now) or TTL_SECONDS[breakpoints[place]])
            for place in {*breakpoints, hit} - {-1}
        ]
        usage = {
            "input_tokens": prompt.tokens - cached,
            "cache_creation_input_tokens": cached - read,
            "cache_read_input_tokens": read,
            "cache_creation": {"ephemeral_5m_input_tokens": cached - long, "ephemeral_1h_input_tokens": long - read},
        }
        return Lookup(usage, entries, now)

    def store(self, lookup: Lookup) -> None:
        for prefix, lifetime in lookup.entries:
            self._entries[prefix] = (lookup.at + lifetime if self._expires else math.inf, lifetime)
        if len(self._entries) > self._sweep_at:
            self._entries = {prefix: entry for prefix, entry in self._entries.items() if entry[0] > lookup.at}
            self._sweep_at = 1024 + 2 * len(self._entries)

    def _lifetime(self, prefix: int, now: float) -> int:
        """Return 0 when there is no live entry."""
        expires_at, lifetime = self._entries.get(prefix, (-math.inf, 0))
        return lifetime if now < expires_at else 0

    def diagnose(self, prompt: Prompt, message_id: str) -> Json | None:
        """Say where a prompt first departs from the one named in its `diagnostics` parameter."""
        layout = Layout(prompt)
        previous_id = prompt.call.parameters["diagnostics"].get("previous_message_id")
        previous = self._answered.get(previous_id)
        self._answered.put(message_id, (prompt.model.answers_as, layout.section_ends, prompt.tokens))
        if previous_id is None:
            return None
        if previous is None:
            return {"cache_miss_reason": {"type": "previous_message_not_found"}}
        model, (tools, system, (prefix, length)), tokens = previous
        if model != prompt.model.answers_as:
            reason, shared = "model_changed", 0
        elif tools != layout.section_ends[0]:
            reason, shared = "tools_changed", 0
        elif system != layout.section_ends[1]:
            reason, shared = "system_changed", tools[1]
        elif layout.prefixes[length - 1 : length] != [prefix]:
            reason, shared = "messages_changed", system[1]
        else:
            return None
        missed = tokens - (layout.sizes[shared - 1] if shared else 0)
        return {"cache_miss_reason": {"type": reason, "cache_missed_input_tokens": missed}}
