"""Name what went wrong with a call, and so what may be done about it."""

import email.utils
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import anthropic
import httpx2

from longwatch.text import clean, shorten


class BrokenReply(Exception):
    """HTTP 200, but not a whole message."""


_NO_CREDENTIALS = (anthropic.CredentialsError, anthropic.WorkloadIdentityError)
# A client's middleware raises RetryableError for the SDK's retries, which ours replace.
CALL_ERRORS = (anthropic.APIError, anthropic.RetryableError, *_NO_CREDENTIALS, httpx2.RequestError, BrokenReply)

TRANSIENT = {"overloaded", "server_error", "rate_limited", "connection", "stalled", "broken_reply"}
_BY_STATUS = {
    401: "authentication",
    402: "billing",
    403: "permission",
    404: "not_found",
    408: "server_error",
    409: "server_error",
    413: "too_large",
    429: "rate_limited",
    529: "overloaded",
}
_BY_CODE = {
    # Sending the whole history as a new thread recovers from each of these.
    "thread_not_found": "thread_lost",
    "thread_already_continued": "thread_lost",
    "thread_continue_in_flight": "thread_lost",
    "thread_fingerprint_mismatch": "thread_lost",
    # A 400 and a 403 that the history causes, so they would come back on every later turn.
    "request_json_values_limit_exceeded": "too_large",
    "organization_media_urls_disabled": "media_rejected",
}
# An error inside a stream arrives with status 200. The names in camel case are Bedrock's.
_STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "validationException": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "throttlingException": 429,
    "overloaded_error": 529,
}
# The API gives these 400s no error code.
_BY_TEXT = [
    ("overflow", r"(prompt|input) is too long|exceed context limit|exceeds the available context size"),
    ("thinking_rejected", r"invalid `signature` in `thinking`|`thinking`.* cannot be modified"),
    ("spend_cap", r"credit balance is too low|usage limits?|spend limit"),
    ("media_rejected", r"\.(image|pdf|document)\b|(process|download|too much|too many) .*(image|pdf|file|media)"),
]
_TOKENS = re.compile(r"(\d+) tokens(?: >|\) exceeds)")
_WINDOW = re.compile(r"> (\d+)|context size \((\d+)")


@dataclass(frozen=True)
class Fault:
    reason: str
    message: str
    transient: bool
    status: int | None = None
    request_id: str | None = None
    retry_after: float = 0.0

    @property
    def tokens(self) -> int | None:
        """The size of the prompt that an overflow error names."""
        match = _TOKENS.search(self.message)
        return int(match[1]) if match else None

    @property
    def window(self) -> int | None:
        """The window that an overflow error names."""
        match = _WINDOW.search(self.message)
        return int(match[1] or match[2]) if match else None


def classify(error: Exception, now: float) -> Fault:
    if isinstance(error, _NO_CREDENTIALS) and not isinstance(error, anthropic.APIConnectionError):
        is_busy = (code := getattr(error, "status_code", None) or 0) == 429 or code >= 500  # the token's endpoint
        return Fault("connection" if is_busy else "authentication", shorten(clean(str(error)), 1000), is_busy)
    if not isinstance(error, anthropic.APIStatusError):
        if isinstance(error, anthropic.APITimeoutError | httpx2.TimeoutException):
            return Fault("stalled", "The API went silent.", True)
        reason = "broken_reply" if isinstance(error, BrokenReply) else "connection"
        return Fault(reason, str(error) or type(error).__name__, True)

    status = _STATUS_BY_TYPE.get(error.type or "", 500) if error.status_code < 300 else error.status_code
    message = shorten(clean(str(error.api_message or error.message)), 1000)
    reason = _BY_STATUS.get(status, "server_error" if status >= 500 else "invalid_request")
    if (error.error_code or "").endswith("spend_limit_reached"):
        reason = "spend_cap"
    elif error.error_code in _BY_CODE:
        reason = _BY_CODE[error.error_code]
    elif message.startswith("image input is not supported"):  # llama.cpp's 500, for a model that reads only text
        reason = "media_rejected"
    elif reason == "invalid_request":
        reason = next((name for name, text in _BY_TEXT if re.search(text, message, re.IGNORECASE)), reason)
    headers = error.response.headers
    transient = reason in TRANSIENT and headers.get("x-should-retry") != "false"
    return Fault(reason, message, transient, status, error.request_id, _retry_after(headers, now))


def _retry_after(headers: Mapping[str, str], now: float) -> float:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            if math.isfinite(seconds := float(headers[name]) * scale):
                return max(0.0, seconds)
        except (KeyError, ValueError):
            continue
    date = email.utils.parsedate_tz(headers.get("retry-after"))
    return max(0.0, email.utils.mktime_tz(date) - now) if date else 0.0
