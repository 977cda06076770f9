"""Brings the ways of typing a word to one, and splits text into words. Postgres does that only in some locales."""

import re
import unicodedata

LATIN = r"0-9a-z\u00c0-\u02af"
HAN_AND_KANA = r"\u3005\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
HANGUL = r"\uac00-\ud7af"
SOUTHEAST_ASIAN = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
"""Thai, Lao, Burmese and Khmer, which put no spaces between words."""

# A change of script ends a word. An address or a decimal number is one word.
_WORD = re.compile(
    rf"[{LATIN}]+(?:[.@_][{LATIN}]+)*|[{HAN_AND_KANA}]+|[{HANGUL}]+|[{SOUTHEAST_ASIAN}]+"
    rf"|[^\0-\x7f{LATIN}{HAN_AND_KANA}{HANGUL}{SOUTHEAST_ASIAN}]+"
)
_JOINER = re.compile(r"[.@_]")
# Accents, Hebrew's points, Arabic's vowels and stretching, the Indic nukta and variation selectors.
_OPTIONAL = re.compile(
    r"[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"
    r"\u06d6-\u06ed\u093c\u09bc\u0a3c\u0abc\u0b3c\ufe00-\ufe0f]"
)
# Each is a letter, and the one that people also type for it.
_ALIKE = str.maketrans(
    {
        **dict(zip("\u0131øłđħ", "ioldh", strict=True)),
        **dict(zip("œæ\u02bc\u2019", ["oe", "ae", "'", "'"], strict=True)),
        **dict(zip("\u05da\u05dd\u05df\u05e3\u05e5", "\u05db\u05de\u05e0\u05e4\u05e6", strict=True)),  # final forms
        **dict(zip("\u0671\u0629\u0649\u06cc\u06a9", "\u0627\u0647\u064a\u064a\u0643", strict=True)),  # Arabic, Persian
        "\u0901": "\u0902",  # Devanagari's two signs for a nasal vowel
    }
)
_ACCENTS = re.compile(r"[\u0300-\u036f]")
_TYPOGRAPHY = re.compile(r"[\u00a1\u00ab\u00bb\u00bf\u2010-\u2027]")  # the C locale takes these for letters
_INDEXED_SINGLY = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")


class _Characters(dict[int, str]):
    """What each character is folded to. It is filled as they come, with the 65,536 common ones at most."""

    def __missing__(self, code: int) -> str:
        folded = _fold_character(chr(code))
        if code <= 0xFFFF:
            self[code] = folded
        return folded


_CHARACTERS = _Characters()


def folded(text: str) -> str:
    """Without case and optional marks, and with a space for any punctuation that ASCII does not have."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text).casefold().translate(_CHARACTERS))


def words_in(folded_text: str) -> list[str]:
    return _WORD.findall(folded_text)


def words_and_their_parts(folded_text: str) -> set[str]:
    """So "ann@example.com" is found by "ann" too."""
    words = words_in(folded_text)
    return {*words, *_JOINER.split(".".join(words))}


def for_postgres(text: str) -> str:
    """What its full-text search is given. Stored memories were indexed so, and queries have to agree with them."""
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())))
    return _INDEXED_SINGLY.sub(r" \g<0> ", _TYPOGRAPHY.sub(" ", plain.replace("\u2019", "'")))


def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cf" or _OPTIONAL.match(character):
        return ""
    if category == "Nd":
        return str(unicodedata.digit(character))
    if character.isascii() or category[0] in "LMN" or ord(character) in _ALIKE:
        return character.translate(_ALIKE)
    return " "
