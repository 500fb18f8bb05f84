"""Whether an error is about one document or about the whole job, which would fail alike for every document."""

import re
from typing import Any

import anthropic
import httpx2

from longwatch.model.faults import Fault, classify

_OF_THE_DOCUMENT = {"overflow", "too_large", "media_rejected"}
_OF_THE_SETTINGS = re.compile(
    r"(?!messages\b)([`\"]?(thinking|output_config|max_tokens|system|model)\b"
    r"|.*(extra inputs|not supported|schema|grammar))",
    re.IGNORECASE,
)


def fault_of(body: Any) -> Fault:
    """An `errored` result has a body and no status, like an error inside a stream."""
    response = httpx2.Response(200, request=httpx2.Request("GET", "/"))
    return classify(anthropic.APIStatusError("The request failed.", response=response, body=body), 0)


def stops_the_job(fault: Fault) -> bool:
    if fault.reason == "invalid_request":
        return bool(_OF_THE_SETTINGS.match(fault.message))
    return not fault.transient and fault.reason not in _OF_THE_DOCUMENT


def never_sent(error: BaseException) -> bool:
    return isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout)
