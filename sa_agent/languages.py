"""The languages that `Recall` takes: ISO 639-1 codes, and Snowball's names for their stemmers."""

from __future__ import annotations

import re

from .errors import ConfigError

STEMMERS = dict(
    re.findall(
        r"(\w+):(\w+)",
        """ar:arabic ca:catalan cs:czech da:danish de:german el:greek en:english eo:esperanto
        es:spanish et:estonian eu:basque fa:persian fi:finnish fr:french ga:irish hi:hindi
        hu:hungarian hy:armenian id:indonesian it:italian lt:lithuanian ne:nepali nl:dutch
        no:norwegian pl:polish pt:portuguese ro:romanian ru:russian sr:serbian st:sesotho
        sv:swedish ta:tamil tr:turkish uk:ukrainian yi:yiddish""",
    )
)
# Scripts without spaces are always split into pairs of signs, and need no stemmer.
_UNSTEMMED = ("ja", "ko", "th", "zh")
_CODES = {name: code for code, name in STEMMERS.items()} | {"nb": "no", "nn": "no"}
_CODES |= {code: code for code in (*STEMMERS, *_UNSTEMMED)}


def checked_languages(languages: object) -> tuple[str, ...]:
    """Codes, from any of ``"de"``, ``"de-AT"`` and ``"German"``."""
    names = [languages] if isinstance(languages, str) else languages
    if not (names and isinstance(names, list | tuple | set | frozenset)):
        raise ConfigError(f'Recall languages must be a list such as ["en", "de"]: {languages!r}.')
    codes = set()
    for name in names:
        if not (code := isinstance(name, str) and _CODES.get(re.split("[-_]", name.lower())[0])):
            raise ConfigError(
                f"Recall has no language {name!r}. It has {', '.join(sorted({*_CODES.values()}))}. "
                "Text in any other is still found by its exact words."
            )
        codes.add(code)
    return tuple(sorted(codes))
