#!/usr/bin/env python3
"""bundle.py OUTPUT UPLOT [FILE...]: writes C that defines the page: uPlot, and these files.

The policy names the one script and the one style by their hashes, so nothing else can run.
Without files, the page is empty.
"""

import base64
import hashlib
import sys
from pathlib import Path

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>npuprof</title>
<link rel="icon" href="data:,">
<!-- The charts are drawn by uPlot, under the MIT licence.
{licence}-->
<style>{style}</style>
<script>{script}</script>
<body>
<noscript>npuprof's page needs JavaScript.</noscript>
"""


def source_of(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def definition(name: str, text: str) -> str:
    escaped = "".join(f"\\{byte:03o}" for byte in text.encode())
    return f'const char {name}[] = "{escaped}";\n'


def read_all(paths: list[Path], suffix: str) -> str:
    return "".join(path.read_text("utf-8") for path in paths if path.suffix == suffix)


def main(target: str, uplot: str, *sources: str) -> None:
    names = ("LICENSE", "uPlot.min.css", "uPlot.iife.min.js") if uplot else ()
    library = [Path(uplot, name) for name in names]
    paths = [*filter(Path.exists, library), *map(Path, sources)]
    licence, style, script = (read_all(paths, suffix) for suffix in ("", ".css", ".js"))
    script = f'"use strict";\n{script}'
    policy = (
        f"default-src 'none'; script-src {source_of(script)}; style-src {source_of(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    page = PAGE.format(policy=policy, licence=licence, style=style, script=script)
    Path(target).write_text(
        definition("web_page", page if sources else "")
        + definition("web_policy", f"{policy}; frame-ancestors 'none'")
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
