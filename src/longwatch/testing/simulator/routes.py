"""Reduces the first-party, Bedrock and Vertex routes to one kind of call."""

import base64
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote

import msgspec

from .codec import Json
from .errors import Invalid
from .parsing import decode

CURRENT_VERSION = "2026-10-21"
_BULKY = ("messages", "system", "tools")
_BEDROCK = re.compile(r"/model/(.+)/(invoke|invoke-with-response-stream|count-tokens)")
_VERTEX = re.compile(r".*/publishers/anthropic/models/(.+):(rawPredict|streamRawPredict)")


@dataclass
class Call:
    raw: bytes
    headers: dict[str, str]
    platform: Literal["anthropic", "bedrock", "vertex"] = "anthropic"
    counting: bool = False
    model: str = ""
    stream: bool = False
    version: str = ""
    betas: tuple[str, ...] = ()
    # Messages, system and tools stay as bytes, since most of them have been seen before.
    bulk: dict[str, msgspec.Raw] = field(default_factory=dict)
    parameters: Json = field(default_factory=dict)
    batch_id: str | None = None
    custom_id: str | None = None

    @property
    def current(self) -> bool:
        return self.version[-10:] >= CURRENT_VERSION

    def require_beta(self, beta: str, feature: str) -> None:
        if beta not in self.betas:
            raise Invalid(f"{feature}: Extra inputs are not permitted without the beta header {beta}")


def route(path: str, headers: dict[str, str], raw: bytes) -> Call | None:
    path = unquote(path)
    if path in ("/v1/messages", "/v1/messages/count_tokens"):
        return Call(raw, headers, counting=path.endswith("tokens"))
    if match := _BEDROCK.fullmatch(path):
        return Call(raw, headers, "bedrock", match[2] == "count-tokens", match[1], match[2].endswith("stream"))
    if match := _VERTEX.fullmatch(path):
        counting = match[1] == "count-tokens"
        return Call(raw, headers, "vertex", counting, "" if counting else match[1], match[2].startswith("stream"))
    return None


def check_key(headers: dict[str, str]) -> None:
    if not headers.keys() & {"authorization", "x-api-key"}:
        raise Invalid("An API key is required; the simulator accepts any.", status=401)


def open_body(call: Call) -> None:
    """Fill in what the body says. Whatever was read before an error stays, for the record of the refusal."""
    if call.platform == "bedrock" and call.counting:
        try:
            call.raw = base64.b64decode(decode(call.raw)["input"]["invokeModel"]["body"])
        except (KeyError, TypeError, ValueError):
            raise Invalid("input.invokeModel.body: Field required") from None
    for name, raw in decode(call.raw, dict[str, msgspec.Raw]).items():
        if name in _BULKY:
            call.bulk[name] = raw
        elif (value := decode(raw)) is not None:
            call.parameters[name] = value
    parameters = call.parameters
    betas = [beta.strip() for beta in call.headers.get("anthropic-beta", "").split(",") if beta.strip()]
    if call.platform == "anthropic":
        call.version = call.headers.get("anthropic-version", "")
        call.stream = parameters.get("stream") is True
    else:
        call.version = str(parameters.pop("anthropic_version", ""))
        betas += parameters.pop("anthropic_beta", [])
    call.betas = tuple(betas)
    if call.platform == "bedrock" and call.counting:
        parameters.pop("max_tokens", None)
    if not call.model:
        call.model = str(parameters.pop("model", ""))
    check_key(call.headers)
    if not call.version:
        raise Invalid("anthropic-version: header is required")
    if not call.model:
        raise Invalid("model: Field required")
