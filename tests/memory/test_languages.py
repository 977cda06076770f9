"""A word is found in the scripts that people write, whatever the database's locale and whichever release stored it."""

# ruff: noqa: RUF001

import sys
import unicodedata
from uuid import uuid4

import psycopg
import pytest

from agentkit import AgentKitClient
from tests.support.postgres import ROLE, migrate

pytestmark = pytest.mark.anyio

# Each memory, and queries for which it must come first among all of them.
FOUND = {
    "저는 아침에 커피를 마십니다": ["커피", "커피는", "아침", "어떤 커피가 좋을까요?"],
    "녹차가 좋고 iPhone을 씁니다": ["차", "녹차를", "iphone"],
    "ฉันชอบดื่มกาแฟตอนเช้า": ["กาแฟ", "เช้า", "ผู้ใช้ดื่มกาแฟไหม"],
    "ที่บ้านเลี้ยงแมวสองตัว": ["แมว", "บ้าน"],
    "ຂ້ອຍມັກກິນເຂົ້າໜຽວ": ["ເຂົ້າ", "ຫນຽວ"],
    "ខ្ញុំចូលចិត្ត\u200bផឹកកាហ្វេ": ["កាហ្វេ", "ចូលចិត្តផឹក"],
    "ကျွန်တော်ကော်ဖီကြိုက်တယ်": ["ကော်ဖီ"],
    "ང་ཇ་ལ་དགའ།": ["ཇ"],
    "أُحِبُّ القَهْوَةَ وبالحليب": ["قهوة", "القهوه", "حليب", "الحليب", "احب"],
    "سيارتي في الطابق ٣٤": ["سيارة", "34"],
    "کتاب\u200cهایم را دوست دارم": ["کتاب", "كتاب", "کتاب\u200cها"],
    "אני גר בִּירוּשָׁלַיִם והכלבים שלי": ["ירושלים", "לירושלים", "כלב"],
    "שותה מהתה בגנים": ["תה", "גן"],
    "ከቡናው ጋር": ["ቡና"],
    "मुझे किताबें और लड़कों की कॉफ़ी पसंद है।": ["किताब", "किताबों", "लड़का", "कॉफी"],
    "আমি কলকাতায় থাকি": ["কলকাতা"],
    "நான் சென்னையில் மரத்தில் ஏறினேன்": ["சென்னை", "மரம்"],
    "నేను హైదరాబాదులో ఉంటాను": ["హైదరాబాద్"],
    "ഞാൻ കേരളത്തിൽ താമസിക്കുന്നു": ["കേരളം"],
    "ನಾನು ಬೆಂಗಳೂರಿನಲ್ಲಿ ಇದ್ದೇನೆ": ["ಬೆಂಗಳೂರು"],
    "İstanbul'da kedilerimle yaşıyorum": ["istanbul", "kedi", "KEDİLER"],
    "Evimde kitabı okurum, çayı severim": ["ev", "kitap", "ÇAY", "cay"],
    "Arabam okulda": ["araba", "okul"],
    "Asun Helsingissä": ["Helsinki"],
    "Asun isossa talossa koirani kanssa": ["talo", "koira", "talon"],
    "Budapesten a kertben lakom": ["Budapest", "kert"],
    "Trinkt gern Kräutertee": ["Tee", "Kräuter"],
    "Hat eine Haselnussallergie": ["Allergie", "Nuss", "Haselnuß"],
    "Zahnarzttermin am Montag": ["Arzt"],
    "The user owns a Waschmaschine": ["Wasch"],
    "Rotwein": ["Wein"],
    "Hundefutter bestellen": ["Hund", "Futter"],
    "The user pays for a Hausratversicherung": ["Versicherung"],
    "Aime le thé et va à l’école d'Orléans": ["école", "l'ecole", "orleans", "thé"],
    "Mieszka w Warszawie, nie w Łodzi": ["Warszawa", "lodzi"],
    "Saya suka membaca bukunya": ["baca", "buku"],
    "Tôi thích ăn phở ở Đà Nẵng": ["pho", "ăn", "da nang"],
    "Живёт в Москве с кошкой, пьёт много чая": ["Москва", "кошка", "кошками", "чай", "живет"],
    "Читает «Известия»—каждый день": ["известия", "каждый"],
    "Μένει στην Αθήνα και πίνει καφέ": ["ΑΘΗΝΑΣ", "καφές"],
    "ვცხოვრობ თბილისში": ["თბილისი"],
    "Ապրում եմ Երևանում": ["Երեւան"],
    "我喜欢绿茶，也用Python写程序": ["绿茶", "茶", "python"],
    "東京でラーメンを食べた": ["ﾗｰﾒﾝ", "東京"],
    "Said “cashews”—never almonds": ["cashews", "almond"],
}
ENGLISH = [
    "Started a party for the team",
    "Prefers steak",
    "Collects carpets",
    "Night train",
    "Team lead",
    "Software engineer",
    "Education budget is in the passport category",
    "Visited Paris",
    "Support ticket 12",
    "Chocolate cake",
    "Lives in Zürich with her partner",
    "Favorite sport: tennis",
    "Writes to ann@example.com about version 3.14",
]
UNRELATED = "art par part tea car pet cat rain port late ring engine ware ten the is 3.1 bob@example.com"


@pytest.fixture(scope="module", params=["C", "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"])
def url(request, postgres):
    name = f"languages_{uuid4().hex}"
    postgres.execute(f"create database {{}} owner {{}} template template0 locale '{request.param}'", name, ROLE)
    migrate(url := postgres.url(name, ROLE))
    yield url
    postgres.drop_database(url)


@pytest.fixture
async def memories(url):
    async with AgentKitClient(database_url=url) as client:
        yield client.memories


async def misses(memories, actor):
    firsts = {
        (query, content): [each.content for each in await memories.search(actor, query, 1)]
        for content, queries in FOUND.items()
        for typed in queries
        for query in {typed, unicodedata.normalize("NFD", typed)}
    }
    return {query: first for (query, content), first in firsts.items() if first != [content]}


async def test_a_word_is_found_inside_what_its_language_joins_to_it(memories):
    for content in [*FOUND, *ENGLISH]:
        await memories.add("new", content)
    assert await misses(memories, "new") == {}


async def test_it_is_found_whatever_words_were_indexed(memories, url):
    """The first release indexed other words, and its servers still write during an upgrade."""
    with psycopg.connect(url) as db:
        insert = "insert into agentkit_memory._memories (owner, actor, content, words) values ('', 'old', %s, %s)"
        for content in FOUND:
            db.execute(insert, [content, "almond" if "almonds" in content else ""])
    assert await misses(memories, "old") == {}


async def test_an_english_word_is_not_found_inside_another(memories):
    for content in ENGLISH:
        await memories.add("english", content)
    found = {query: [each.content for each in await memories.search("english", query)] for query in UNRELATED.split()}
    assert {query: contents for query, contents in found.items() if contents} == {"engine": ["Software engineer"]}


async def test_a_whole_word_comes_before_a_part_and_a_rare_word_before_a_common_one(memories):
    for content in ["Kaffee ist gut", "Hat eine Kaffeemaschine", "Likes bees", "Likes tea", "Likes dogs", "Has a cat"]:
        await memories.add("ranked", content)
    found = [each.content for each in await memories.search("ranked", "Kaffee")]
    assert found == ["Kaffee ist gut", "Hat eine Kaffeemaschine"]
    assert (await memories.search("ranked", "likes cats"))[0].content == "Has a cat"


async def test_an_old_memory_is_found_behind_more_than_one_search_reads(memories, url):
    await memories.add("many", "커피를 마십니다")
    with psycopg.connect(url) as db:
        db.execute(
            "insert into agentkit_memory._memories (owner, actor, content, words) "
            "select '', 'many', '메모 ' || number, '' from generate_series(1, 10001) number"
        )
    assert [each.content for each in await memories.search("many", "커피")] == ["커피를 마십니다"]
