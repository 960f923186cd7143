"""The READMEs and the pages under docs/, parsed."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

from harness import ROOT

NOT_RUN = re.compile(r"<!-- not run: (\S.*) -->\n")


@dataclass
class Block:
    place: str
    language: str
    text: str
    excuse: str  # why it is not run, or ""

    def __str__(self):
        return self.place


@dataclass
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    @cached_property
    def tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text())

    def inline(self, *types):
        children = (child for token in self.tokens for child in token.children or [])
        return [child for child in children if child.type in types]

    @property
    def code_spans(self):
        return [token.content for token in self.inline("code_inline")]

    @property
    def links(self):
        return [t.attrGet("href") or t.attrGet("src") for t in self.inline("link_open", "image")]

    @property
    def anchors(self):
        """As GitHub makes them."""
        pairs = zip(self.tokens, self.tokens[1:])
        headings = [text.content for start, text in pairs if start.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    @property
    def blocks(self):
        blocks = []
        for before, token in zip(self.tokens, self.tokens[1:]):
            if token.type in ("fence", "code_block"):
                mark = NOT_RUN.fullmatch(before.content)
                place = f"{self}:{token.map[0] + 1}"
                blocks.append(Block(place, token.info, token.content, mark and mark[1]))
        return blocks


README, CHINESE_README = Page(ROOT / "README.md"), Page(ROOT / "README.zh.md")
DOCS = {path.name: Page(path) for path in sorted((ROOT / "docs").glob("*.md"))}
