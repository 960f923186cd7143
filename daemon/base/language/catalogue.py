#!/usr/bin/env python3
"""catalogue.py INPUT.po OUTPUT: compiles the translations, as C or, for a .js file, for the page.

An entry that is unfinished or has a fault is left out, so its text stays English.
"""

from __future__ import annotations

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

VALUE = re.compile(r"%[sd]|\{\}")
PLACE = re.compile(r"\{([1-9]\d?)([*-]?)\}")
VALUES_MAX = 12  # as in catalogue.h
STRINGS = r'((?:"(?:\\.|[^"\\])*"\s*)+)'


@dataclass
class Entry:
    context: str
    english: str
    translation: str = ""
    sources: list[str] = field(default_factory=list)  # none if it is kept by hand
    comments: list[str] = field(default_factory=list)

    def fault(self) -> str | None:
        count = len(VALUE.findall(self.english))
        if not self.translation:
            return "has no translation"
        if any(line.startswith("#,") and "fuzzy" in line for line in self.comments):
            return "is marked as fuzzy"
        if self.translation == self.english:
            return None
        if count > VALUES_MAX:
            return f"has over {VALUES_MAX} values"
        if sorted(int(n) for n, _ in PLACE.findall(self.translation)) != [*range(1, count + 1)]:
            return f"has {count} values, and its translation must place each once"
        return None

    def pattern(self) -> str:
        return self.english.replace("%s", "\1").replace("%d", "\2")


def read(path: Path) -> list[Entry]:
    """The first is the header."""

    def text(keyword: str, block: str) -> str:
        found = re.search(rf"^{keyword} {STRINGS}", block, re.M)
        return "".join(map(json.loads, found[1].strip().splitlines())) if found else ""

    return [
        Entry(
            *(text(keyword, block) for keyword in ("msgctxt", "msgid", "msgstr")),
            sources=" ".join(re.findall(r"^#: (.*)", block, re.M)).split(),
            comments=re.findall(r"^#(?![:~]).*", block, re.M),
        )
        for block in re.split(r"\n\s*\n", path.read_text("utf-8-sig"))
        if re.search("^msgid ", block, re.M)
    ]


def patterns(entries: list[Entry], context: str) -> list[tuple[str, str]]:
    """In the order in which they are tried. That of joints is the file's."""

    def vagueness(pair: tuple[str, str]) -> tuple[bool, int]:
        return pair[0].startswith("\1"), -len(pair[0])

    entries = [it for it in entries if it.context == context and "{}" not in it.english]
    pairs = [(it.pattern(), it.translation) for it in entries]
    return pairs if context == "joint" else sorted(pairs, key=vagueness)


def is_only_the_pages(entry: Entry) -> bool:
    return {path.endswith(".js") for path in entry.sources} == {True}


def as_c(entries: list[Entry]) -> str:
    entries = [it for it in entries if not is_only_the_pages(it)]

    def literal(text: str) -> str:
        return '"' + "".join(f"\\{byte:03o}" for byte in text.encode()) + '"'

    def table(name: str, context: str) -> str:
        rows = (f"{{ {literal(a)}, {literal(b)} }},\n" for a, b in patterns(entries, context))
        return f"const struct translation {name}[] = {{\n{''.join(rows)}{{ 0 }} }};\n"

    header = '#include "base/language/catalogue.h"\n'
    return header + table("catalogue_phrases", "") + table("catalogue_joints", "joint")


def as_javascript(entries: list[Entry]) -> str:
    tables = {
        "phrase": patterns(entries, ""),
        "joint": patterns(entries, "joint"),
        "label": [(it.english, it.translation) for it in entries if "{}" in it.english],
    }
    text = json.dumps(tables, ensure_ascii=False)
    return "const CATALOGUE = " + text.replace("<", "\\u003c") + ";\n"


def main(source: str, target: str) -> None:
    entries = [it for it in read(Path(source))[1:] if not it.fault()]
    entries = [it for it in entries if it.translation != it.english]
    write = as_javascript if target.endswith(".js") else as_c
    Path(target).write_text(write(entries), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
