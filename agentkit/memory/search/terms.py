"""A query's words, and how each is recognized inside a longer or an inflected one."""

# The letters of other scripts are meant, however much they look like Latin ones.
# ruff: noqa: RUF001

import re
import unicodedata
from abc import ABC, abstractmethod
from functools import cached_property

from agentkit.memory.search import spelling
from agentkit.memory.search.english import FILLER, Language, language_of, language_of_word

_MOST_TERMS = 64
_MOST_CHARACTERS = 500
_SHORTEST_UNCLEAR_COMPOUND = 11  # few English words are as long, and most German compounds are

# How much a term counts when it is found whole, inside a word, and only by its stem.
_WHOLE, _INSIDE, _STEM = 1.0, 0.7, 0.5

_CONTRACTION = re.compile(r"(?<=\w)'(?:s|t|d|m|re|ve|ll)\b")
_ELISION = re.compile(r"\b(?:[a-z]|qu|un|all|dall|dell|nell|sull)'(?=\w)")
# Those of Turkish, Finnish and Hungarian, without their accents. A word may have several.
_LATIN_ENDING = r"l[ae]r|[dt][ae]n?|[iu][mnz]|y[aeiu]|y?l[ae]|s[iu]|s[st]a|l[lt]a|lle|ksi|ni|[bn][ae][nk]|v[ae]l"
_LATIN_ENDINGS = re.compile(rf"(?:{_LATIN_ENDING}){{1,4}}[aeiu]?")
_LATIN_STEM = re.compile(rf"(.{{2,}}?)(?:{_LATIN_ENDING}){{1,4}}[aeiu]?")
# Russian, Arabic, Persian, Hebrew, Hindi and Tamil endings that cutting off the last letters would miss.
_ENDING = re.compile(r"(?<=..)(?:[ая]ми|[ое]го|[ое]му|[ыи]ми|ات|ون|ين|ها|ימ|ות|ों|ें|ம்)$")
_PREFIX = re.compile(r"^(?:[وف]?(?:[بك]?ال|لل)(?=..)|[وفبكل](?=...)|ו?[בהכלמש](?=...)|ו(?=...)|[የበለከ](?=..))")
_PREFIX_LETTERS = "وفبكلاובהכלמשየበለከ"
_PARTICLE = re.compile(r"(?<=.)(?:에서|에게|으로|[은는이가을를에의도와과로만])$")
_VOWELS = "aeiouyаеиоуыэюяьієαεηιουωهيה"

_IS_LATIN = re.compile(f"[{spelling.LATIN}]").match
_IS_HAN_OR_KANA = re.compile(f"[{spelling.HAN_AND_KANA}]").match
_IS_HANGUL = re.compile(f"[{spelling.HANGUL}]").match
_IS_SOUTHEAST_ASIAN = re.compile(f"[{spelling.SOUTHEAST_ASIAN}]").match


class Text:
    """A memory's content. Most memories lack most terms, so it is taken apart only when one may be in it."""

    def __init__(self, content: str) -> None:
        self._content = content
        self.folded = spelling.folded(content)

    @cached_property
    def words(self) -> set[str]:
        return spelling.words_and_their_parts(self.folded)

    @cached_property
    def language(self) -> Language:
        return language_of(self._content)


class Term(ABC):
    def __init__(self, word: str, pieces: set[str]) -> None:
        self.word = word
        self.pieces = pieces or {word}
        """A text that has none of them does not have the term."""

    @abstractmethod
    def strength_in(self, text: Text) -> float:
        """From 0 if it is not there, to 1 if it is there whole."""


class _Run(Term):
    """Text without spaces may be a word or a sentence. It counts by how many of its short stretches are found."""

    def __init__(self, word: str, *lengths: int) -> None:
        starts = [index for index, each in enumerate(word) if not _is_mark(each)]
        ends = [*starts[1:], len(word)]
        stretches = {word[a:b] for length in lengths for a, b in zip(starts, ends[length - 1 :], strict=False)}
        super().__init__(word, stretches)

    def strength_in(self, text: Text) -> float:
        if self.word in text.folded:
            return _WHOLE
        return _INSIDE * sum(piece in text.folded for piece in self.pieces) / len(self.pieces)


class _Word(Term):
    """A word of a script with spaces. `shortest_inside` is the length from which it counts anywhere in another."""

    def __init__(self, word: str, stems: set[str], shortest_inside: int) -> None:
        super().__init__(word, {word, *stems})
        self._shortest_inside = shortest_inside

    def strength_in(self, text: Text) -> float:
        found = [piece for piece in self.pieces if piece in text.folded]
        strengths = [self._strength(piece, word, text) for piece in found for word in text.words if piece in word]
        return max(strengths, default=0)

    def _strength(self, piece: str, word: str, text: Text) -> float:
        if word == self.word:
            return _WHOLE
        before, _, after = word.partition(piece)
        if piece == self.word and len(piece) >= self._shortest_inside:
            return _INSIDE
        if before.strip(_PREFIX_LETTERS) or not _may_follow(piece, after):
            return 0
        return _INSIDE if piece == self.word else _STEM


class _LatinWord(_Word):
    """English endings are left to Postgres. The surer it is that a memory is not English, the looser the match."""

    def __init__(self, word: str) -> None:
        stems = set()
        if word.isalpha() and word not in FILLER:
            bare = _LATIN_STEM.fullmatch(word)
            stems = {stem for stem in (_shortened(word), bare[1] if bare else word) if len(stem) >= 3}
        super().__init__(word, stems, shortest_inside=4)

    def _strength(self, piece: str, word: str, text: Text) -> float:
        if self.word in FILLER:  # such as "thé", once it has lost its accent
            return _WHOLE if word == self.word and text.language is Language.OTHER else 0
        if word == self.word:
            return _WHOLE
        if not self.word.isalpha() or len(self.word) == 1:
            return 0
        before, _, after = word.partition(piece)
        language = language_of_word(word, text.language)
        if piece == self.word:
            return _INSIDE if self._is_joined(before, after, language) else 0
        if before or language is Language.ENGLISH:
            return 0
        if language is Language.OTHER:
            return _STEM if _may_follow(piece, after) else 0
        return _STEM if len(piece) >= 5 or (len(piece) == 4 and not after) or _LATIN_ENDINGS.fullmatch(after) else 0

    def _is_joined(self, before: str, after: str, language: Language) -> bool:
        length, is_at_an_end = len(self.word), not (before and after)
        if language is Language.ENGLISH:
            return length >= 7 and is_at_an_end
        if not before and _LATIN_ENDINGS.fullmatch(after):
            return True
        if language is Language.OTHER:
            has_vowel_added = not before and after in ("a", "e", "i", "u")
            return length >= self._shortest_inside or (length == 3 and is_at_an_end) or has_vowel_added
        if length < self._shortest_inside:
            return False
        is_inflected = not before and after in ("a", "e", "i", "u", "m", "n", "t", "en", "er", "es", "an", "on")
        is_compound = len(before + after) >= 3 and len(before + after) + length >= _SHORTEST_UNCLEAR_COMPOUND
        return is_inflected or (is_compound and (is_at_an_end or length >= 5))


def terms_of(query: str) -> list[Term]:
    """Its first words, without English filler unless that is all there is."""
    typed = set(re.findall(r"\w+", unicodedata.normalize("NFC", query.lower())))
    text = _ELISION.sub("", _CONTRACTION.sub("", spelling.folded(query).strip()))
    words = list(dict.fromkeys(spelling.words_in(text[:_MOST_CHARACTERS])))
    telling = [word for word in words if not (word in FILLER and word in typed)]
    return [_term(word) for word in (telling or words)[:_MOST_TERMS]]


def _term(word: str) -> Term:
    if _IS_LATIN(word):
        return _LatinWord(word)
    if _IS_HAN_OR_KANA(word):
        return _Run(word, 1, 2)
    if _IS_SOUTHEAST_ASIAN(word):
        return _Run(word, 3)
    if _IS_HANGUL(word):
        return _Word(word, {_PARTICLE.sub("", word), word[: max(2, len(word) - 2)]}, shortest_inside=1)
    bare = _PREFIX.sub("", word)
    stems = {stem for form in (word, bare) for stem in (form, _ENDING.sub("", form), _shortened(form))}
    return _Word(word, stems, shortest_inside=4 if _is_alphabetic(word) else 3)


def _shortened(word: str) -> str:
    """Without the letters that an ending may change, as in "Warszawa" and "Warszawie"."""
    if len(word) >= 6:
        return word[:-2]
    ends_in_vowel = word[-1] in _VOWELS or _is_mark(word[-1])
    return word[:-1] if len(word) == 5 or (len(word) >= 3 and ends_in_vowel) else word


def _may_follow(stem: str, rest: str) -> bool:
    """A short stem begins many words that have nothing to do with it, so its ending must be short too."""
    return len(stem) >= 4 or len(rest) <= (len(stem) if _is_alphabetic(stem) else 3 * len(stem))


def _is_alphabetic(word: str) -> bool:
    """Scripts with capitals spell out every vowel, so a few of their letters say less than a few of another's."""
    return word.upper() != word


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")
