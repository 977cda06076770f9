"""Reads the README, the changelog and the manual as a Markdown renderer does."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from markdown_it import MarkdownIt

from tests.support.servers import ROOT


@dataclass(frozen=True)
class Block:
    """A fenced block, and where it opens."""

    page: str
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def calling(self, server):
        """The code, with `server` in place of the default address."""
        code, found = re.subn(r"(http://)?(127\.0\.0\.1|localhost):8000", server.url, self.code)
        assert found, f"{self} does not name the default address, so it cannot be redirected"
        return code


class Page:
    def __init__(self, path):
        self.path = path
        self.text = path.read_text(encoding="utf-8")
        self._tokens = MarkdownIt("commonmark").enable("table").parse(self.text)

    @cached_property
    def blocks(self):
        code = (token for token in self._tokens if token.type in ("fence", "code_block"))
        return [Block(self.path.name, token.map[0] + 1, token.info, token.content) for token in code]

    @cached_property
    def anchors(self):
        """As GitHub derives them from the headings."""
        titles = (self._tokens[n + 1].content for n, token in enumerate(self._tokens) if token.type == "heading_open")
        counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
        return {f"{slug}-{n}" if n else slug for slug, count in counts.items() for n in range(count)}

    @property
    def links(self):
        return [token.attrs["href"] for token in self._inline("link_open")] + [
            token.attrs["src"] for token in self._inline("image")
        ]

    @property
    def code_spans(self):
        return [token.content for token in self._inline("code_inline")]

    def rows(self, heading):
        """The cells of the tables between `heading` and the next one, without their headers."""
        rows, inside, in_body = [], False, False
        for token, following in zip(self._tokens, self._tokens[1:], strict=False):
            if token.type == "heading_open":
                inside = following.content == heading
            elif token.type in ("tbody_open", "tbody_close"):
                in_body = inside and token.type == "tbody_open"
            elif in_body and token.type == "tr_open":
                rows.append([])
            elif in_body and token.type == "inline":
                rows[-1].append(token.content)
        assert rows, f"{self.path.name} has no table under {heading!r}"
        return rows

    def _inline(self, kind):
        return [child for token in self._tokens for child in token.children or () if child.type == kind]


PAGES = {path.name: Page(path) for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]


def example(page, text):
    """The one block of `page` that has `text`. Keep it in a constant of the test module, where test_pages finds it."""
    found = [block for block in PAGES[page].blocks if text in block.code]
    assert len(found) == 1, f"{page} has {len(found)} blocks with {text!r}"
    return found[0]


def quoted(cell):
    """What a table's cell has between backticks."""
    return re.findall(r"`([^`]+)`", cell)
