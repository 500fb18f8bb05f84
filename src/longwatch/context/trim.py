"""Trim a result once, as it enters. Editing it later would break the cache and bound thinking."""

from collections.abc import Iterable
from typing import Any

from longwatch.context import media
from longwatch.context.content import readable
from longwatch.context.index import commonest, identifiers, packed
from longwatch.context.settings import LEAST_RESULT_CHARS
from longwatch.context.window import text_block
from longwatch.journal.events import Block

CUT_TAG = "<longwatch:cut"
INDEXED_CHARS = 500_000  # of one result; reading further would take long and add little

Paths = dict[str, "Paths"]
_ALWAYS_KEPT = ("error", "errors")


def read_paths(fields: Iterable[str]) -> Paths:
    """["id", "items.sku"] as a tree. Lists need no mention, though "items[].sku" is understood."""
    tree: Paths = {}
    # Longest first, so that "items" overrides "items.sku".
    for field in sorted(fields, key=len, reverse=True):
        *parents, last = field.replace("[]", "").replace("[*]", "").strip(".").split(".")
        node = tree
        for name in parents:
            node = node.setdefault(name, {})
        node[last] = {}
    return tree


def project(value: Any, paths: Paths) -> Any:
    """Only the named fields. A record with none of them stays whole, so that it cannot pass for an empty one."""
    if not paths:
        return value
    if isinstance(value, list):
        return [project(item, paths) for item in value]
    if not isinstance(value, dict):
        return value
    if "*" not in paths and value.keys().isdisjoint(paths):
        # Perhaps a wrapper such as {"orders": [...]}, so look inside.
        return {name: project(item, paths) for name, item in value.items()}
    return {
        name: project(item, paths.get(name, paths.get("*", {})))
        for name, item in value.items()
        if name in paths or "*" in paths or name in _ALWAYS_KEPT
    }


def cap_text(text: str, limit_chars: int, seq: int, with_index: bool = True) -> str:
    """The start and end of a long text, and what was between them."""
    if len(text) <= limit_chars:
        return text
    head, tail = limit_chars * 3 // 4, limit_chars // 4
    start, middle, end = text[:head], text[head:-tail], text[-tail:]
    note = f'{len(middle):,} of {len(text):,} characters not shown; recall ref "{seq}" offset {head}, or search it'
    if with_index:
        shown = set(identifiers(f"{start} {end}"))
        hidden = (word for word in commonest(text[:INDEXED_CHARS]) if word not in shown)
        # Naming what was cut costs far less than a call to recall it. Only a small window cannot afford the list.
        if words := packed(hidden, LEAST_RESULT_CHARS // 2 if limit_chars >= LEAST_RESULT_CHARS else limit_chars // 4):
            note += ". They mention: " + " ".join(words)
    capped = f"{start}\n{CUT_TAG}>{note}</longwatch:cut>\n{end}"
    return capped if len(capped) < len(text) else text


def cap(
    content: str | list[Block], limit_chars: int, media_tokens: int, media_items: int, seq: int
) -> str | list[Block]:
    if isinstance(content, str):
        return cap_text(content, limit_chars, seq)
    keep = 0
    for size in map(media.size_of, media.media_in(content)):
        media_tokens, media_items = media_tokens - size.tokens, media_items - size.items
        if min(media_tokens, media_items) < 0:
            break
        keep += 1
    shown = media.without_media(content, seq, keep)
    text = readable(content, seq)
    if len(text) <= limit_chars:
        return shown
    return [text_block(cap_text(text, limit_chars, seq)), *media.media_in(shown)]
