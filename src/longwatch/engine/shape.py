"""Choose what a request adds to the session's state: its options, cache markers and output limit."""

from typing import Any

from longwatch.context.cache import Ttl, place_markers
from longwatch.context.folds import Stale
from longwatch.context.request import measure
from longwatch.context.state import State
from longwatch.engine.setup import Setup
from longwatch.journal.events import Shape
from longwatch.model.options import for_fallback, is_forced
from longwatch.model.prices import USUAL_RATIOS
from longwatch.model.table import Spec


def thinks_adaptively(options: dict[str, Any], spec: Spec) -> bool:
    """Only then can the server be told to drop thinking that no longer matches its prefix."""
    default = "disabled" if spec.thinking == "budget" else "adaptive"
    return bool((options.get("thinking") or {"type": default})["type"] == "adaptive")


def choose_ttl(state: State, setup: Setup, spec: Spec, now: float) -> Ttl | None:
    setting = setup.context.cache
    if setting == "auto":
        return state.cache.best_ttl(spec.prices or USUAL_RATIOS, now)
    return None if setting == "off" else setting


def shape_request(state: State, setup: Setup, spec: Spec, max_tokens: int, stale: Stale, now: float) -> Shape:
    assert state.prefix
    options = state.prefix.config.options
    is_fallback = spec.id != setup.catalog.main
    overrides = (for_fallback(options, spec) if is_fallback else {}) | spec.options
    if "context_management" in options and is_fallback and not spec.compaction:
        edits = [edit for edit in options["context_management"]["edits"] if not edit["type"].startswith("compact")]
        overrides["context_management"] = {"edits": edits} if edits else None
    if choice := state.turn.tool_choice:
        # Forcing every step would leave the model no way to answer.
        if is_forced(choice) and (state.turn.has_replied or not spec.forced_choice):
            choice = {"type": "auto"} | {k: v for k, v in choice.items() if k == "disable_parallel_tool_use"}
        if state.prefix.config.tools:
            overrides["tool_choice"] = choice
    if state.stale_thinking and spec.binds_thinking and thinks_adaptively(options | overrides, spec):
        thinking = (options | overrides).get("thinking") or {"type": "adaptive"}
        overrides["thinking"] = thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    if state.resumption:
        overrides["resumption"] = {"type": "enabled", "token": state.resumption}
    if state.container and "container" not in options:
        overrides["container"] = state.container

    shape = Shape(spec.id, max_tokens, overrides=overrides, stale_tokens=stale.tokens)
    # Below the model's minimum a marker would do nothing.
    shape.ttl = choose_ttl(state, setup, spec, now) if measure(state, spec.id).bound >= spec.cache_minimum else None
    if shape.ttl:
        shape.markers = place_markers(state.window, state.cache, state.prefix.render(shape.ttl)[1], stale.cut)
    return shape
