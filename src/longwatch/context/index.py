"""Identifiers that the session has seen, ranked by how likely the model is to need them again."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable

from msgspec import Struct

_WORD = re.compile(r"[\w/][\w./@-]{3,200}\w", re.ASCII)
_NOT_PROSE = re.compile(r"[\d_/@.]|[a-z][A-Z]|[A-Z]{2}")
_ESCAPE = re.compile(r"\\[nrt]")

_MOST_WORDS = 12_000
_HALF_LIFE_STEPS = 100.0

# What the model itself wrote is what it is most likely to write again.
USED, SAID, SEEN = 6.0, 3.0, 1.0


def identifiers(text: str) -> Counter[str]:
    """Words that cannot be guessed or paraphrased: ids, paths, addresses, amounts, dates and names in code."""
    words = Counter(_WORD.findall(_ESCAPE.sub(" ", text)))
    return Counter({word: words[word] for word in filter(_NOT_PROSE.search, words)})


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
    words: dict[str, tuple[float, int, int]] = {}  # score, the step it dates from, the last event that showed it

    def note(self, text: str, weight: float, step: int, shown_in: int = 0) -> None:
        words = self.words
        for word in identifiers(text):
            if old := words.get(word):
                score = old[0] * 0.5 ** ((step - old[1]) / _HALF_LIFE_STEPS) + weight
                words[word] = (score, step, shown_in or old[2])
            else:
                words[word] = (weight, step, shown_in)
        if len(words) > _MOST_WORDS:
            self.words = {word: words[word] for word in heapq.nlargest(_MOST_WORDS // 2, words, key=self._worth(step))}

    def best(self, step: int, kept_from_seq: int, limit_chars: int, elsewhere: str) -> list[str]:
        """The likeliest words among those that would otherwise be out of view."""
        shown = identifiers(elsewhere)
        leaving = [word for word, entry in self.words.items() if entry[2] < kept_from_seq and word not in shown]
        return sorted(packed(sorted(leaving, key=self._worth(step), reverse=True), limit_chars))

    def _worth(self, step: int) -> Callable[[str], float]:
        def worth(word: str) -> float:
            score, dated, _ = self.words[word]
            return float(score * 0.5 ** ((step - dated) / _HALF_LIFE_STEPS) / (len(word) + 1))

        return worth
