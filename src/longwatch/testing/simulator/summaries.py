"""The default stand-in for a model's summary."""

import re
from collections import Counter

from .request import Request
from .script import Reply, say

IDENTIFIERS = 150
OUTPUT_TOKENS = 1500

_WORD = re.compile(r"[A-Za-z0-9_/@][A-Za-z0-9_/@.-]{4,}[A-Za-z0-9_/@]")
_IDENTIFYING = re.compile(r"[0-9_/@.]|[a-z][A-Z]")
# Longer runs are data, and a few of them would make the summary larger than it is billed.
_LONGEST = 120


def stand_in(request: Request) -> Reply:
    """Name the commonest identifiers. It costs what a real summary would, and claims no understanding."""
    words = Counter(_WORD.findall(request.text))
    names = [word for word, _ in words.most_common() if len(word) <= _LONGEST and _IDENTIFYING.search(word)]
    text = f"Summary of the conversation so far. It mentioned: {' '.join(names[:IDENTIFIERS]) or 'no identifiers'}"
    return say(text, usage={"output_tokens": min(OUTPUT_TOKENS, request.body["max_tokens"])})
