"""The source tree, against what docs/architecture.md says of it."""

import re

from harness import ROOT


def test_each_folder_includes_only_what_the_architecture_allows():
    text = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `((?:daemon/)?(\w+))/` \|[^|]*\|([^|]*)\|$", text, re.MULTILINE)
    allowed, paths = {}, {}
    for path, name, uses in rows:  # a row may name only rows above it, so there is no cycle
        allowed[name] = {name}.union(*(allowed[used] for used in re.findall(r"`(\w+)`", uses)))
        paths[name] = ROOT / path
    assert {path.name for path in (ROOT / "daemon").iterdir() if path.is_dir()} <= set(allowed)

    strays = [
        f"{source.relative_to(ROOT)} includes {used}/"
        for name, path in paths.items()
        for source in path.rglob("*.[ch]")
        for used in re.findall(r'#include "(\w+)/', source.read_text())
        if used in allowed and used not in allowed[name]
    ]
    assert strays == []
