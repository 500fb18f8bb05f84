"""Redaction of credentials in tool output.

Only known formats and registered values are touched. Guessing by entropy would destroy order ids and hashes.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus

from longwatch.errors import ConfigError
from longwatch.text import to_json

PLACEHOLDER = r"\[redacted:[\w.-]+(?::\w+)?\]"
_LEAST_CHARS = 6

# Name, how the credential starts, and the rest of it. Looking for the start first keeps ordinary text quick.
_FORMATS = [
    ("api_key", "sk-", r"(?:ant-|proj-|svcacct-|admin-|or-v1-)[\w-]{16,}|[A-Za-z0-9]{32,}"),
    ("stripe_key", "sk_", r"(?:live|test)_\w{16,}"),
    ("stripe_key", "rk_", r"(?:live|test)_\w{16,}"),
    ("webhook_secret", "whsec_", r"[\w+/=]{20,}"),
    ("aws_key_id", "AKIA", r"[A-Z0-9]{16}\b"),
    ("aws_key_id", "ASIA", r"[A-Z2-7]{16}\b"),
    ("github_token", "gh", r"[pousr]_[A-Za-z0-9]{30,}"),
    ("github_token", "github_pat_", r"\w{30,}"),
    ("gitlab_token", "glpat-", r"[\w-]{20,}"),
    ("slack_token", "xox", r"[abeprs]-[\w-]{10,}"),
    ("slack_webhook", "hooks.slack.com/services/", r"[\w/]{20,}"),
    ("google_key", "AIza", r"[\w-]{35}"),
    ("google_token", "ya29.", r"[\w.-]{30,}"),
    ("npm_token", "npm_", r"[A-Za-z0-9]{36}\b"),
    ("pypi_token", "pypi-AgE", r"[\w-]{40,}"),
    ("hugging_face_token", "hf_", r"[A-Za-z]{34}\b"),
    ("sendgrid_key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    ("jwt", "eyJ", r"[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"),
]
# It may not start inside a longer word, unless that "word" is the n of an escaped line break.
_TOKENS = [
    (name, start, re.compile(rf"{lead}(?:(?<![A-Za-z0-9]{lead})|(?<=\\[nrt]{lead}))(?:{rest})", re.ASCII))
    for name, start, rest in _FORMATS
    for lead in [re.escape(start)]
]
# A key whose end was cut off is still a key, so the closing line is optional.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
    r"(?:(?:(?!-----).){0,20000}+-----END [A-Z ]{1,40}-----|(?:[A-Za-z0-9+/=\s]|\\[nr/])*+)",
    re.DOTALL,
)
_AFTER_A_LABEL = [
    ("password", "://", re.compile(r"(://[^\s/:@\"\\]{0,100}:)(?!\[redacted)([^\s/\"\\]{1,200})(?=@[\w\[])")),
    ("token", "earer ", re.compile(r"([Bb]earer )(?=[\w.~+/-]{0,200}\d)([\w.~+/-]{16,}=*)", re.ASCII)),
    ("password", "Basic ", re.compile(r"([Aa]uthorization\W{1,6}Basic )([A-Za-z0-9+/]{8,}=*)")),
    ("aws_secret", "ccess", re.compile(r"((?:secret_access_key|SecretAccessKey)\W{1,8}?)([A-Za-z0-9/+]{40})\b")),
    ("aws_secret", "CCESS", re.compile(r"(SECRET_ACCESS_KEY\W{1,8}?)([A-Za-z0-9/+]{40})\b")),
]


def _placeholder(name: str, secret: str) -> str:
    # The suffix tells two keys apart. A password could be guessed from its hash, so it gets none.
    return (
        f"[redacted:{name}]"
        if name == "password"
        else f"[redacted:{name}:{hashlib.sha256(secret.encode()).hexdigest()[:6]}]"
    )


class Secrets:
    def __init__(self, registered: Iterable[str] | Mapping[str, str] = ()) -> None:
        if isinstance(registered, str):
            raise ConfigError("secrets is a list of values, or a mapping from names to values.")
        named = (
            registered if isinstance(registered, Mapping) else {f"secret_{n}": v for n, v in enumerate(registered, 1)}
        )
        forms: dict[str, str] = {}
        for name, value in named.items():
            if not isinstance(value, str) or len(value.strip()) < _LEAST_CHARS:
                raise ConfigError(f"The secret {name!r} must be text of {_LEAST_CHARS} characters or more.")
            value = value.strip()
            escaped = to_json(value)[1:-1]
            spellings = (value, escaped, json.dumps(value)[1:-1], escaped.replace("/", r"\/"), repr(value)[1:-1])
            encodings = (quote(value, safe=""), quote_plus(value), base64.b64encode(value.encode()).decode())
            forms |= dict.fromkeys((*spellings, *encodings), f"[redacted:{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}]")
        self._registered = sorted(forms.items(), key=lambda item: -len(item[0]))

    def redact(self, text: str) -> str:
        for value, placeholder in self._registered:
            text = text.replace(value, placeholder)
        if "PRIVATE KEY" in text:
            text = _PRIVATE_KEY.sub(lambda match: _placeholder("private_key", match[0]), text)
        for name, start, pattern in _TOKENS:
            if start in text:
                text = pattern.sub(lambda match, name=name: _placeholder(name, match[0]), text)  # type: ignore[misc]
        for name, sign, pattern in _AFTER_A_LABEL:
            if sign in text:
                text = pattern.sub(lambda match, name=name: match[1] + _placeholder(name, match[2]), text)  # type: ignore[misc]
        return text
