"""Request options: which ones pass through, and what a model cannot take."""

from typing import Any

from longwatch.errors import ConfigError
from longwatch.model.table import Spec

_OURS = {
    "model": "pass it to Agent",
    "system": "pass it to Agent",
    "tools": "pass them to Agent",
    "max_tokens": "pass it to Agent",
    "tool_choice": "pass it to Agent or to send",
    "betas": "pass them to Agent",
    "messages": "the session keeps them",
    "thread": "the session keeps the history",
    "stream": "use session.stream",
    "cache_control": "markers are placed for you; see Context(cache=...)",
    "compaction": "folds use it for you",
    "context_management": "use Context(compact_at_tokens=..., clear_tool_results=..., clear_thinking=...)",
    # Arguments of the SDK's `create` that are no fields of the body, where the API would refuse them.
    "workspace_id": "give the client default_headers={'anthropic-workspace-id': ...}",
    "user_profile_id": "give the client default_headers={'anthropic-user-profile-id': ...}",
    "extra_headers": "give the client default_headers",
    "extra_query": "give the client default_query",
    "extra_body": "put its fields in options themselves",
    "timeout": "give it to the client",
}
_BETA_FOR = {"resumption": "resumption-2026-10-08", "fallbacks": "server-side-fallback-2026-07-01"}


def check_options(options: dict[str, Any]) -> None:
    for name in options.keys() & _OURS.keys():
        raise ConfigError(f"{name!r} is not a pass-through option: {_OURS[name]}.")
    for name in options.keys() & {"temperature", "top_p", "top_k"}:
        raise ConfigError(f"The API no longer accepts {name!r}. Use effort= to steer the model.")


def betas_for(options: dict[str, Any]) -> list[str]:
    return [beta for name, beta in _BETA_FOR.items() if name in options]


def read_tool_choice(choice: str | dict[str, Any] | None, tool_names: list[str]) -> dict[str, Any] | None:
    """Accepts "auto", "any", "none", a tool's name, or the API's own form."""
    if choice is None:
        return None
    if isinstance(choice, str):
        choice = {"type": choice} if choice in ("auto", "any", "none") else {"type": "tool", "name": choice}
    if choice.get("type") not in ("auto", "any", "none", "tool"):
        raise ConfigError(f"tool_choice has the type {choice.get('type')!r}; use auto, any, none or tool.")
    if choice["type"] == "tool" and choice.get("name") not in tool_names:
        raise ConfigError(f"tool_choice names {choice.get('name')!r}, but the tools are {tool_names}.")
    if choice["type"] == "any" and not tool_names:
        raise ConfigError("tool_choice 'any' needs at least one tool.")
    return choice


def is_forced(choice: dict[str, Any] | None) -> bool:
    return choice is not None and choice["type"] in ("any", "tool")


def check_forced_choice(model_id: str, spec: Spec, options: dict[str, Any]) -> None:
    if not spec.forced_choice:
        raise ConfigError(
            f"{model_id} cannot be forced to call a tool. Use tool_choice 'auto' and ask for the call in the "
            "prompt, use output= for typed answers, or choose a model that can, such as claude-haiku-5-5."
        )
    if (options.get("thinking") or {}).get("type") == "enabled":
        raise ConfigError("A forced tool_choice cannot be combined with a thinking budget. Use adaptive thinking.")


def for_fallback(options: dict[str, Any], spec: Spec) -> dict[str, Any]:
    """Overrides that remove what was chosen for the main model and would make this one refuse the request."""
    overrides: dict[str, Any] = dict.fromkeys(options.keys() & {"speed", "fallbacks"})
    if is_forced(options.get("tool_choice")) and not spec.forced_choice:
        overrides["tool_choice"] = None
    allowed = {
        "always": {"adaptive"},
        "adaptive": {"adaptive", "disabled"},
        "either": {"adaptive", "enabled", "disabled"},
        "budget": {"enabled", "disabled"},
    }[spec.thinking]
    if "thinking" in options and options["thinking"].get("type") not in allowed:
        overrides["thinking"] = None
    if spec.thinking == "budget" and "effort" in options.get("output_config", {}):
        overrides["output_config"] = {k: v for k, v in options["output_config"].items() if k != "effort"} or None
    return overrides
