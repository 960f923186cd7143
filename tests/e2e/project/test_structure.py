"""The source tree, against what docs/architecture.md says of it."""

import re

from harness import ROOT

ROW = r"^\| `((?:daemon/)?\w+)/` \|[^|]*\|([^|]*)\|$"
EVERYONES = ("proto/", "base/")


def rows():
    """Each folder, and the beginnings of the paths that it may include."""
    text = (ROOT / "docs/architecture.md").read_text()
    return {path: re.findall(r"`(\S+)`", uses) for path, uses in re.findall(ROW, text, re.M)}


def test_the_table_has_every_subsystem_and_no_cycle():
    names = [path.removeprefix("daemon/") for path in rows()]

    assert {path.name for path in (ROOT / "daemon").iterdir() if path.is_dir()} <= set(names)
    for index, uses in enumerate(rows().values()):
        assert {used.split("/")[0] for used in uses} <= set(names[:index])


def test_each_subsystem_directly_includes_only_what_its_row_names():
    strays = [
        f"{source.relative_to(ROOT)} includes {header}"
        for path, uses in rows().items()
        if path.startswith("daemon/")
        for source in (ROOT / path).rglob("*.[ch]")
        for header in re.findall(r'#include "(.+?)"', source.read_text())
        if not header.startswith((path.removeprefix("daemon/") + "/", *EVERYONES, *uses))
    ]
    assert strays == []


def test_the_agent_includes_nothing_of_the_daemon():
    subsystems = "|".join(path.name for path in (ROOT / "daemon").iterdir())
    pattern = rf'#include "(?:\.\./)*(?:daemon|{subsystems})/'
    sources = [path for top in ("agent", "proto") for path in (ROOT / top).rglob("*.[ch]")]

    assert sources
    assert [path for path in sources if re.search(pattern, path.read_text())] == []
