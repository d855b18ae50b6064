"""Which entries of H best match a query."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter, truediv
from typing import NamedTuple

from reprise.projections.harness import Entry

# Thai and CJK, where each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+"  # slow to compile, so not at every command's start


class WordIndex(NamedTuple):
    entries: list[Entry]  # newest first
    sizes: list[float]  # of each of those
    places: dict[str, list[int]]  # by word: the positions of the entries that have it


def rank(entries: Iterable[Entry], query: str) -> Iterator[tuple[float, Entry]]:
    """Return the entries with their scores, best first.

    Rare words count most, short entries beat long ones, and the newest breaks a tie.
    """
    index = _index(tuple(entries))
    count = len(index.entries)
    matches = [index.places[word] for word in _words(query) if word in index.places]
    matches.sort(key=len)  # in order of weight, so that equal weights give equal sums
    totals = [0.0] * count
    for places in matches:
        weight = math.log(1 + count / len(places)) ** 2
        for place in places:
            totals[place] += weight
    scores = list(map(truediv, totals, index.sizes))
    best_first = sorted(range(count), key=scores.__getitem__, reverse=True)
    return ((scores[place], index.entries[place]) for place in best_first)


def _words(*texts: str) -> tuple[str, ...]:
    words = re.findall(_WORD, " ".join(texts).lower())
    return tuple({word.removesuffix("s") for word in words})


_entry_words = lru_cache(maxsize=100_000)(_words)


@lru_cache(maxsize=8)
def _index(entries: tuple[Entry, ...]) -> WordIndex:
    """It is cached because an agent's children all rank the same entries."""
    newest = sorted(entries, key=attrgetter("version"), reverse=True)
    sizes = []
    places = defaultdict(list)
    for place, entry in enumerate(newest):
        words = _entry_words(entry.name, entry.description, entry.content)
        sizes.append(math.log(20 + len(words)))
        for word in words:
            places[word].append(place)
    return WordIndex(newest, sizes, places)
