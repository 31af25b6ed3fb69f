"""From text in any script to the terms that a full-text index holds.

Each database's own tokenizer has its own stop words, minimum lengths and query syntax, and most
cannot split Chinese. So words are found and stemmed here, and the index gets only short ASCII
digests. Every database then ranks alike, and no text is ever query syntax.

A word's first term must never change, since every stored index has it.
"""

from __future__ import annotations

import base64
import hashlib
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from ...languages import STEMMERS

Languages = tuple[str, ...]

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where spaces do not mark off words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0dff"
_ACCENTS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f"
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_LETTER = f"[^\\W_{_UNSPACED}]|[{_VOWEL_SIGNS}]"
_WORD = re.compile(f"[{_UNSPACED}]+|(?:{_LETTER})(?:{_LETTER}|[{_ACCENTS}])*|[{_EMOJI}]")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_ACCENT = re.compile(f"[{_ACCENTS}]")
_LONGEST_WORD = 64
#: They add nothing to a passage's length, and have no stem: "does" is not "Doe".
LIGHT_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about after again all also am an and any are as at be because been before being both
        but by can could d did didn do does doesn doing don during each for from had has have
        having he her here hers herself him himself his how i if in into is isn it its itself just
        ll m me more most my myself no nor not of off on once only or other our ours out over own
        re s same she should so some such t than that the their theirs them themselves then there
        these they this those through to too under until up us ve very was wasn we were what when
        where which while who whom whose why will with would you your yours yourself""",
    )
)
# Verbs are asked about in the present ("did she buy") and told in the past ("I bought").
_PRESENT = dict(
    re.findall(
        r"(\w+):(\w+)",
        """ate:eat became:become began:begin bought:buy broke:break brought:bring built:build
        came:come children:child chose:choose drew:draw drove:drive felt:feel flew:fly found:find
        gave:give got:get grew:grow heard:hear kept:keep knew:know lost:lose made:make met:meet
        paid:pay ran:run said:say sang:sing saw:see sent:send sold:sell spent:spend spoke:speak
        taught:teach thought:think told:tell took:take went:go won:win wore:wear wrote:write""",
    )
)


def normal(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text)


def words_of(text: str) -> list[str]:
    """As they are written. A run of a script without spaces is one."""
    return _WORD.findall(normal(text))


def pieces_of(word: str) -> list[str]:
    """The word, or of a run without spaces each pair of signs and each Han sign."""
    if word.isascii() or not _IS_UNSPACED.match(word):
        return [word[:_LONGEST_WORD]]
    pairs = [word[at : at + 2] for at in range(max(len(word) - 1, 1))]
    return pairs + [sign for sign in word if "\u3400" <= sign <= "\u9fff"]


def fold(text: str) -> str:
    """Without case or accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return unicodedata.normalize("NFC", bare)


def term(text: str, kind: str = "t") -> str:
    """``kind`` is ``t`` for what a query can hold. `passage` has the others."""
    return kind + base64.b32encode(hashlib.sha1(text.encode()).digest()[:5]).decode().lower()


@lru_cache(maxsize=100_000)
def spellings(piece: str, languages: Languages) -> tuple[str, ...]:
    """Its terms: the English stem or the piece itself, then its stem in each other language."""
    from snowballstemmer import stemmer

    first = bare = fold(piece)
    if bare.isascii() and bare not in LIGHT_WORDS:
        first = stemmer("english").stemWord(_PRESENT.get(bare, bare))
    stems = [
        fold(stemmer(STEMMERS[code]).stemWord(_lower(piece, code))).replace("\u0131", "i")
        for code in languages
        if code != "en" and code in STEMMERS and not any(map(str.isdigit, bare))
    ]
    return tuple(map(term, dict.fromkeys([first, *filter(None, stems)])))


def all_terms(word: str, languages: Languages) -> set[str]:
    return {each for piece in pieces_of(word) for each in spellings(piece, languages)}


def _lower(word: str, language: str) -> str:
    if language == "tr":
        word = word.replace("I", "\u0131").replace("\u0130", "i")
    return word.lower()


def with_capitals(word: str) -> str | None:
    """One more term for a light word that is written as a name is: "IT", "Will"."""
    return term(word) if word != "I" and not word.islower() and fold(word) in LIGHT_WORDS else None


def terms_of(text: str) -> Iterator[str]:
    """The first term of each word but the light ones."""
    for word in words_of(text):
        if fold(word) not in LIGHT_WORDS:
            yield from (spellings(piece, ())[0] for piece in pieces_of(word))
