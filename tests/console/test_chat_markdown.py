"""Answers as Markdown, under the console's content security policy."""

import pytest
from playwright.sync_api import expect

from tests.console.chat_agent import APP, replying
from tests.console.pages import HTML, answers, visit
from tests.support.calls import call, new_id, script, submit

pytestmark = pytest.mark.slow

REPORT = """\
## Orders &amp; refunds

**Two** are *late*: see [the list](https://example.com/?a=1&b=2 "All") or https://example.com/b, not README.md.
&copy; &#233; &lt;b&gt; \\*plain\\* `a &amp; <b>` ~~gone~~

| order | due |
|---|--:|
| 1042 | `Thu` |

3. Call
   - first
4. Refund

> Quoted

1969. A year

```python
if a < b:
    print("&amp;")
```
"""
NOT_FOLLOWED = [
    "javascript:alert(1)",
    "JaVaScRiPt&colon;alert(1)",
    "data:text/html,x",
    "data:image/png;base64,AAAA",
    "//example.com",
    "../api/invocations",
    "#/invocations",
]


@pytest.fixture(scope="module")
def server(shared_serve):
    return shared_serve(APP, console=True, conversations=True)


def shown(page, server, text):
    session = new_id()
    call(server, script(output=text), session_id=session)
    visit(page, server, session=session)
    return page.locator(".message.assistant")


def test_tables_code_lists_and_links_are_rendered(page, server):
    answer = shown(page, server, REPORT)
    expect(answer.get_by_role("heading")).to_have_text("Orders & refunds")
    expect(answer.locator("strong, em, s")).to_have_text(["Two", "late", "gone"])
    expect(answer).to_contain_text("© é <b> *plain* a &amp; <b>")
    expect(answer.get_by_role("link")).to_have_text(["the list", "https://example.com/b"])
    for name, value in {"href": "https://example.com/?a=1&b=2", "rel": "noopener noreferrer", "title": "All"}.items():
        expect(answer.get_by_role("link").first).to_have_attribute(name, value)
    expect(answer.locator("td")).to_have_text(["1042", "Thu"])
    expect(answer.locator("td").last).to_have_css("text-align", "right")
    expect(answer.locator("ol[start='3'] ul li")).to_have_text(["first"])
    expect(answer.locator("ol[start='1969']")).to_have_css("list-style-position", "inside")
    expect(answer.locator("blockquote")).to_have_text("Quoted")
    assert answer.locator("pre").text_content() == 'if a < b:\n    print("&amp;")\n'


def test_no_html_image_or_other_kind_of_link_gets_through(page, server):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    links = " ".join(f"[link]({address}) ![picture]({address})" for address in NOT_FOLLOWED)
    answer = shown(page, server, f"{HTML}\n\n{links}\n\n![A chart]({server.url}/chart.png)")
    expect(answer.locator("p").first).to_have_text(HTML)
    expect(answer.locator("[href]")).to_have_text(["Image: A chart"])
    expect(answer.locator(":not(p, a)")).to_have_count(0)
    assert not [url for url in requested if "chart" in url]


def test_a_note_is_not_taken_for_a_reference_and_an_image_leaves_its_link_alone(page, server):
    notes = ["So[^1]", "[^1]: Wikipedia", "[Warning]: careful", "See [the code](src/main.py)"]
    answer = shown(
        page, server, "\n\n".join([*notes, "[![Passing](https://example.com/a.png)](https://example.com/ci)"])
    )
    expect(answer.locator("p")).to_have_text([*notes, "Image: Passing"])
    expect(answer.locator("a")).to_have_attribute("href", "https://example.com/ci")


def test_a_text_that_is_too_deep_or_too_big_to_lay_out_is_shown_plain_and_whole(page, server):
    texts = [
        "*" * 10_000 + "a" + "*" * 10_000,
        "![" + "*a " * 2000 + "b* " * 2000 + "](https://example.com)",
        ">" * 200 + " deep",
        "".join("  " * depth + "- x\n" for depth in range(60)) + "\nafter",
        "|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "|x\n" * 250,
    ]
    session = new_id()
    for text in texts:
        call(server, script(output=text), session_id=session)
    visit(page, server, session=session)
    expect(answers(page)).to_have_count(len(texts))
    assert answers(page).all_text_contents() == texts


def test_a_draft_is_rendered_as_it_grows_and_its_finished_blocks_stay(page, server, gate):
    body = f"""
        await reply.delta("First [x]\\n\\nSecond\\n\\n| a |\\n|---|\\n| 1 |\\n\\n```\\nunfinished")
        await gate({str(gate)!r})
        await reply.delta("\\n```\\n\\nLast")
        await gate({str(gate)!r} + "-2")
        await reply.delta("\\n\\n[x]: https://example.com")
    """
    submit(server, replying(body), session_id=str(gate))
    visit(page, server, session=gate)
    answer = page.locator(".message.assistant")
    expect(answer.locator("td, pre")).to_have_text(["1", "unfinished"])
    answer.get_by_text("Second").select_text()
    gate.touch()
    expect(answer).to_contain_text("Last")
    assert page.evaluate("getSelection().toString()").strip() == "Second"
    gate.with_name("gate-2").touch()
    expect(answer.get_by_role("link")).to_have_text("x")
