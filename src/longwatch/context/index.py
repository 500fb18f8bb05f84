"""Identifiers that the session has seen, ranked by how likely the model is to need them again."""

import functools
import re
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

_WORD = re.compile(r"[\w/][\w./@-]{3,200}\w", re.ASCII)
_NOT_PROSE = re.compile(r"[\d_/@.]|[a-z-][A-Z]|[A-Z]{2}")
_ESCAPE = re.compile(r"\\[nrt]")

_LONG_CHARS = 16_000
_MOST_WORDS = 12_000
_HALF_LIFE_STEPS = 100
_REBASE_STEPS = 10_000  # before the weight of a new mention could overflow

# What the model itself wrote is what it is most likely to write again.
USED, SAID, SEEN = 6.0, 3.0, 1.0


@functools.lru_cache(maxsize=4)  # a long result is read when it is cut, and again as it enters the index
def _counted(text: str) -> Counter[str]:
    return Counter(_words(text))


def _words(text: str) -> list[str]:
    return _WORD.findall(_ESCAPE.sub(" ", text))


def identifiers(text: str) -> list[str]:
    """Words that cannot be guessed or paraphrased: ids, paths, addresses, amounts, dates and names in code."""
    words = _counted(text) if len(text) > _LONG_CHARS else dict.fromkeys(_words(text))
    return list(filter(_NOT_PROSE.search, words))


def commonest(text: str) -> list[str]:
    """A text's identifiers, with the most mentions for their length first."""
    counts = _counted(text)
    return sorted(filter(_NOT_PROSE.search, counts), key=lambda word: -counts[word] / (len(word) + 1))


def packed(words: Iterable[str], limit_chars: int) -> list[str]:
    """The first words that fit."""
    chosen = []
    for word in words:
        limit_chars -= len(word) + 1
        if limit_chars < 0:
            break
        chosen.append(word)
    return chosen


class Index(Struct):
    """Old mentions do not fade; new ones count for more, which ranks the same and never revisits a word."""

    worth: dict[str, float] = {}  # for each character that listing the word would take
    shown_in: dict[str, int] = {}  # the last event that put it in view
    base_step: int = 0
    chars: int = 0  # that listing every word would take

    def note(self, text: str, weight: float, step: int, shown_in: int = 0) -> None:
        if step - self.base_step > _REBASE_STEPS:
            shrink = 0.5 ** ((step - self.base_step) / _HALF_LIFE_STEPS)
            self.worth, self.base_step = {word: worth * shrink for word, worth in self.worth.items()}, step
        weight *= 2 ** ((step - self.base_step) / _HALF_LIFE_STEPS)
        worth, words = self.worth, identifiers(text)
        for word in words:
            chars = len(word) + 1
            if word in worth:
                worth[word] += weight / chars
            else:
                worth[word] = weight / chars
                self.chars += chars
        if shown_in:
            self.shown_in.update(dict.fromkeys(words, shown_in))
        if len(worth) > _MOST_WORDS:
            kept = self._ranked(worth)[: _MOST_WORDS * 2 // 3]
            self.worth, self.chars = {word: worth[word] for word in kept}, sum(map(len, kept)) + len(kept)
            self.shown_in = {word: self.shown_in[word] for word in kept if word in self.shown_in}

    def best(self, kept_from_seq: int, limit_chars: int, elsewhere: str) -> list[str]:
        """The likeliest words among those that would otherwise be out of view."""
        shown = {word for word, seq in self.shown_in.items() if seq >= kept_from_seq}.union(identifiers(elsewhere))
        return sorted(packed(self._ranked(word for word in self.worth if word not in shown), limit_chars))

    def _ranked(self, words: Iterable[str]) -> list[str]:
        return sorted(words, key=self.worth.__getitem__, reverse=True)
