"""Whether a run is reported to OpenTelemetry. Nothing of it is imported until the application has a provider."""

import logging
import os
import sys
from dataclasses import dataclass
from typing import Any, Literal

from longwatch.engine.observer import Observer
from longwatch.errors import ConfigError

logger = logging.getLogger("longwatch")

Kind = Literal["agent", "middleware", "guard"]
_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PLACEHOLDERS = {"ProxyTracerProvider", "NoOpTracerProvider", "_ProxyMeterProvider", "NoOpMeterProvider"}


@dataclass(frozen=True)
class _Settings:
    tracer_provider: Any = None
    meter_provider: Any = None
    content: bool | None = None
    enabled: bool = True


_settings = _Settings()
_failures: set[type] = set()


def configure(
    *, tracer_provider: Any = None, meter_provider: Any = None, content: bool | None = None, enabled: bool = True
) -> None:
    """Replace this process's settings. Without a call, the global providers are used and content stays out."""
    global _settings
    for provider, method in ((tracer_provider, "get_tracer"), (meter_provider, "get_meter")):
        if provider is not None and not hasattr(provider, method):
            raise ConfigError(f"{type(provider).__name__} is not an OpenTelemetry provider: it has no {method}.")
    if not isinstance(content, bool | None) or not isinstance(enabled, bool):  # "false" must not turn content on
        raise ConfigError(f"content and enabled are True or False, not {content!r} and {enabled!r}.")
    _settings = _Settings(tracer_provider, meter_provider, content, enabled)


def observe(
    kind: Kind, name: str = "", conversation: str | None = None, expected: tuple[type[Exception], ...] = ()
) -> Observer | None:
    """Start a span under the caller's current one. `expected` are the exceptions that are no failure."""
    settings = _settings
    if not settings.enabled:
        return None
    try:
        tracers = settings.tracer_provider or _global("opentelemetry.trace", "get_tracer_provider")
        meters = settings.meter_provider or _global("opentelemetry.metrics", "get_meter_provider")
        if not (tracers or meters):
            return None
        from longwatch.traces.otel_spans import Spans

        asked = os.environ.get(_CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")
        content = asked if settings.content is None else settings.content
        return Spans(tracers, meters, content, kind, name, conversation, expected)
    except Exception as error:
        report_failure(error)
        return None


def _global(module: str, getter: str) -> Any:
    get = getattr(sys.modules.get(module), getter, None)
    provider = get() if get else None
    return None if type(provider).__name__ in _PLACEHOLDERS else provider


def report_failure(error: Exception) -> None:
    if type(error) not in _failures:
        _failures.add(type(error))
        logger.warning("OpenTelemetry raised %s. The run goes on, and its trace may have gaps.", type(error).__name__)
