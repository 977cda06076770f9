"""Tells English from the other languages of its alphabet.

"Tee" is rightly found in "Kräutertee", and "tea" wrongly in "steak". Only the memory's language tells the two apart.
"""

import re
import unicodedata
from enum import Enum


class Language(Enum):
    ENGLISH = "English"
    OTHER = "another"
    UNCLEAR = "too little text to tell"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ONLY_ENGLISH = _words("""
    about above after again against and any are because been before being below between both but can did does doing down
    during each few for from further had has have having here hers herself him himself his how into is it its itself
    just more most my myself nor not now of off once only other our ours ourselves out over own same she should some
    such than that the their theirs them themselves then there these they this those through to too under until up very
    were what when where which while who whom why with you your yours yourself yourselves
""")
FILLER = _ONLY_ENGLISH | _words("a all am an as at be by do don he her i if in me no on or s so t was we will")
"""English words that say nothing about what is sought."""

_ENGLISH = _ONLY_ENGLISH | _words("always customer favorite favourite never often user usually would")
# Common short words of German, Dutch, the Nordic and Romance languages, Finnish, Turkish, Polish, Malay and Swahili.
_OTHER = _words("""
    auf aus bei das dem den der die hat
    ein eine einem einen einer gegen gern gerne habe ich im isst ist kein keine liebt mag
    mein meine mit nach nicht sie sind trinkt und vom von wohnt zum zur
    een en graag heeft het ik niet van voor af ett har ikke inte jag jeg med och og
    aime au aux avec dans des du elle est et il je la le les ne pas pour sur un une
    che con del di el em gusta los las para por que tiene uma una
    ei ja kanssa minulla olen ovat bir bu ile ve var yok sever az egy nem jest lubi na nie
    dan dengan dari ke punya saya suka tidak untuk yang ang mga ng kwa ya
""")
_TYPED_WORD = re.compile(r"[a-z\u00df-\u02af\u1e00-\u1eff]+")
_SPELLED_AS_ENGLISH = re.compile(r"ea|ght|^wh|^th|(?:th|ow|ly|ty|ry|ay|ous|ness|ful|ing|eer|ware)$")
_SPELLED_OTHERWISE = re.compile(
    r"sch(?!o|e[dm])|pf(?!ul)|tz|z[tw]|[aeu]h[lmnr]|wei(?![gr])|kk|aa|uu|ii|ij|(?<![cnrsao])k[aou]"
)
_ENGLISH_VERB = re.compile(r".{2,}(?:[^aiosu]s|ed)")  # a memory often starts with one: "Prefers", "Visited"


def language_of(text: str) -> Language:
    """Each word that gives a sign of its language has a vote. Spelling proves little, so it has one in all."""
    words = _TYPED_WORD.findall(unicodedata.normalize("NFC", text.lower()))
    unknown = [word for word in words if word.isascii() and word not in _OTHER]
    other = len(words) - len(unknown)
    english = sum(word in _ENGLISH for word in unknown)
    if unknown:
        starts_with_verb = unknown[0] == words[0] and _ENGLISH_VERB.fullmatch(words[0])
        english += bool(starts_with_verb or any(map(_SPELLED_AS_ENGLISH.search, unknown)))
    if english == other:
        return Language.UNCLEAR
    return Language.ENGLISH if english > other else Language.OTHER


def language_of_word(word: str, language_of_memory: Language) -> Language:
    """A word that English would not spell so is less likely to be English than the rest of its memory."""
    if not _SPELLED_OTHERWISE.search(word):
        return language_of_memory
    return Language.UNCLEAR if language_of_memory is Language.ENGLISH else Language.OTHER
