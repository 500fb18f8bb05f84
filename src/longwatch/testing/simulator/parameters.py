"""Rules for a request's top-level parameters."""

from collections.abc import Sequence

from .blocks import Block
from .codec import Json
from .errors import Invalid
from .models import Model
from .routes import Call
from .schemas import check_schema, check_schema_caps

ON_DEMAND_BETA = "compact-2026-09-04"
THRESHOLD_BETA = "compact-2026-01-12"
EDITING_BETA = "context-management-2025-06-27"
BINDING_BETA = "thinking-binding-controls-2026-08-01"

_COUNTING: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("billing_policy", "cache_control", "compaction", "context_management"), dict),
    **dict.fromkeys(("output_config", "resumption", "thinking", "tool_choice"), dict),
    "mcp_servers": list,
    "speed": str,
}
_SAMPLING = dict.fromkeys(("temperature", "top_p", "top_k"), (int, float))
_GENERATING = {
    **_COUNTING,
    **_SAMPLING,
    **dict.fromkeys(("diagnostics", "metadata", "thread"), dict),
    **dict.fromkeys(("container", "fallback_credit_token"), (str, dict)),
    **dict.fromkeys(("inference_geo", "service_tier", "user_profile_id"), str),
    **dict.fromkeys(("max_tokens", "server_timeout_minutes"), int),
    "fallbacks": (str, list),
    "stop_sequences": list,
    "stream": bool,
}
_BETAS = {
    "compaction": ON_DEMAND_BETA,
    "resumption": "resumption-2026-10-08",
    "fallbacks": "server-side-fallback-2026-07-01",
}


def thinking_type(call: Call, model: Model) -> str:
    default = "adaptive" if model.thinks_by_default else "disabled"
    return str(call.parameters.get("thinking", {}).get("type", default))


def drops_stale_thinking(call: Call) -> bool:
    binding = call.parameters.get("thinking", {}).get("block_binding") or {}
    return bool(binding.get("prefix_mismatch_behavior", "drop_block" if call.batch_id else "error") == "drop_block")


def check_parameters(call: Call, model: Model, tools: Sequence[Block]) -> None:
    given = call.parameters
    known = _COUNTING if call.counting else _GENERATING
    for name, value in given.items():
        if name not in known or (call.platform == "bedrock" and name in ("cache_control", "compaction")):
            raise Invalid(f"{name}: Extra inputs are not permitted")
        if not isinstance(value, known[name]):
            raise Invalid(f"{name}: Input has the wrong type")
        if name in _SAMPLING and call.current:
            raise Invalid(f"{name}: not supported in API version {call.version}")
        if name in _BETAS:
            call.require_beta(_BETAS[name], name)
    if call.batch_id:
        _check_batched(given)
    if call.counting and given.get("mcp_servers"):
        raise Invalid("mcp_servers: not supported when counting tokens")
    if isinstance(given.get("fallbacks"), list) and len(given["fallbacks"]) > 3:
        raise Invalid("fallbacks: List should have at most 3 items")
    if not 15 <= given.get("server_timeout_minutes", 60) <= 60:
        raise Invalid("server_timeout_minutes: Input should be between 15 and 60")
    if not call.counting:
        _check_max_tokens(given, model)
    _check_thinking(call, model)
    _check_tool_choice(call, model, tools)
    _check_output(call, model, tools)
    _check_edits(call, model)
    if "compaction" in given and not call.counting:
        _check_compaction(given, model)


def _check_batched(given: Json) -> None:
    for name in ("stream", "speed", "thread", "fallbacks"):
        if given.get(name):
            raise Invalid(f"{name}: not supported in a message batch")
    if given.get("max_tokens") == 0:
        raise Invalid("max_tokens: must be at least 1 in a message batch")


def _forced(given: Json) -> bool:
    return given.get("tool_choice", {}).get("type") in ("any", "tool")


def _check_max_tokens(given: Json, model: Model) -> None:
    if "max_tokens" not in given:
        raise Invalid("max_tokens: Field required")
    if given["max_tokens"] < 0:
        raise Invalid("max_tokens: Input should be greater than or equal to 0")
    if given["max_tokens"] > model.max_output:
        raise Invalid(
            f"max_tokens: {given['max_tokens']} > {model.max_output}, "
            f"which is the maximum allowed number of output tokens for {model.answers_as}"
        )


def _check_thinking(call: Call, model: Model) -> None:
    thinking = call.parameters.get("thinking")
    if thinking is None:
        return
    kind = thinking.get("type")
    if kind not in model.thinking_types:
        raise Invalid(f'"thinking.type.{kind}" is not supported for this model.')
    if kind == "enabled":
        budget = thinking.get("budget_tokens")
        if not isinstance(budget, int) or budget < 1024:
            raise Invalid("thinking.enabled.budget_tokens: Input should be greater than or equal to 1024")
        interleaved = "interleaved-thinking-2025-05-14" in call.betas
        if budget >= call.parameters.get("max_tokens", budget + 1) and not interleaved:
            raise Invalid("`max_tokens` must be greater than `thinking.budget_tokens`.")
        if _forced(call.parameters):
            raise Invalid("Thinking may not be enabled when tool_choice forces tool use.")
    if (binding := thinking.get("block_binding")) is not None:
        call.require_beta(BINDING_BETA, "thinking.block_binding")
        if kind not in ("adaptive", "enabled"):
            raise Invalid(f"thinking.{kind}.block_binding: Extra inputs are not permitted")
        if binding.get("prefix_mismatch_behavior") not in (None, "error", "drop_block"):
            raise Invalid("thinking.block_binding.prefix_mismatch_behavior: Input should be 'error' or 'drop_block'")


def _check_tool_choice(call: Call, model: Model, tools: Sequence[Block]) -> None:
    choice = call.parameters.get("tool_choice", {"type": "auto"})
    if choice.get("type") not in ("auto", "any", "tool", "none"):
        raise Invalid("tool_choice.type: Input should be 'auto', 'any', 'tool' or 'none'")
    if not _forced(call.parameters):
        return
    if not model.forced_choice:
        raise Invalid('tool_choice: type "tool" and "any" are not supported for this model.')
    if not tools:
        raise Invalid("tool_choice: a tool can be forced only when `tools` are provided")
    if choice["type"] == "tool" and all(tool.data.get("name") != choice.get("name") for tool in tools):
        raise Invalid(f"tool_choice: Tool '{choice.get('name')}' not found in provided tools")


def _check_output(call: Call, model: Model, tools: Sequence[Block]) -> None:
    config = call.parameters.get("output_config", {})
    if extra := config.keys() - {"effort", "format", "task_budget"}:
        raise Invalid(f"output_config.{min(extra)}: Extra inputs are not permitted")
    if (effort := config.get("effort")) is not None and effort not in model.efforts:
        levels = ", ".join(sorted(model.efforts)) or "none"
        raise Invalid(f"This model does not support effort level '{effort}'. Supported levels: {levels}.")
    if (budget := config.get("task_budget")) is not None:
        call.require_beta("task-budgets-2026-03-13", "output_config.task_budget")
        if budget.get("total", 0) < 20_000:
            raise Invalid("output_config.task_budget.total: Input should be greater than or equal to 20000")
    schema = None
    if (shape := config.get("format")) is not None:
        if shape.get("type") != "json_schema" or not isinstance(schema := shape.get("schema"), dict):
            raise Invalid("output_config.format: needs type 'json_schema' and a schema")
        check_schema(schema, "output_config.format.schema")
    strict = [tool.data.get("input_schema", {}) for tool in tools if tool.data.get("strict")]
    check_schema_caps(strict, schema, capped=model.schema_caps or call.platform != "anthropic")


def _check_edits(call: Call, model: Model) -> None:
    for place, edit in enumerate(call.parameters.get("context_management", {}).get("edits") or ()):
        path, kind = f"context_management.edits.{place}", edit.get("type")
        if kind == "compact_20260112":
            call.require_beta(THRESHOLD_BETA, path)
            if not model.compaction:
                raise Invalid(f"{path}: this model does not support compaction")
            _check_amount(edit, path, "trigger", ("input_tokens",), 50_000)
        elif kind == "clear_tool_uses_20250919":
            call.require_beta(EDITING_BETA, path)
            _check_amount(edit, path, "trigger", ("input_tokens", "tool_uses"), 1)
            _check_amount(edit, path, "keep", ("tool_uses",), 0)
            _check_amount(edit, path, "clear_at_least", ("input_tokens",), 0)
        elif kind == "clear_thinking_20251015":
            call.require_beta(EDITING_BETA, path)
            if place:
                raise Invalid(f"{path}: `{kind}` must be the first edit")
            if edit.get("keep") not in ("all", {"type": "all"}):
                _check_amount(edit, path, "keep", ("thinking_turns",), 1)
        else:
            raise Invalid(f"{path}.type: Input tag '{kind}' does not match any of the expected tags")


def _check_amount(edit: Json, path: str, name: str, units: tuple[str, ...], least: int) -> None:
    if (amount := edit.get(name)) is None:
        return
    if not isinstance(amount, dict) or amount.get("type") not in units:
        raise Invalid(f"{path}.{name}.type: Input should be {' or '.join(map(repr, units))}")
    if not isinstance(amount.get("value"), int) or amount["value"] < least:
        raise Invalid(f"{path}.{name}.value: Input should be greater than or equal to {least}")


def _check_compaction(given: Json, model: Model) -> None:
    if not model.compaction:
        raise Invalid("compaction: this model does not support compaction")
    if given["compaction"].get("type") != "summarize":
        raise Invalid("compaction.type: Input should be 'summarize'")
    if len(given["compaction"].get("instructions") or "") > 16_384:
        raise Invalid("compaction.instructions: String should have at most 16384 characters")
    config = given.get("output_config", {})
    conflicts = {
        "context_management": "context_management" in given,
        "stop_sequences": given.get("stop_sequences"),
        "tool_choice": _forced(given),
        "output_config.format": config.get("format"),
        "output_config.task_budget.remaining": (config.get("task_budget") or {}).get("remaining") is not None,
    }
    for name, present in conflicts.items():
        if present:
            raise Invalid(f"compaction: cannot be combined with `{name}`")
