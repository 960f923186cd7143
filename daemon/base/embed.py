#!/usr/bin/env python3
"""embed.py NAME INPUT OUTPUT: writes C that defines `const char NAME[]` as INPUT's text."""

import sys
from pathlib import Path


def main(name: str, source: str, target: str) -> None:
    text = "".join(f"\\{byte:03o}" for byte in Path(source).read_bytes())
    Path(target).write_text(f'const char {name}[] = "{text}";\n')


if __name__ == "__main__":
    main(*sys.argv[1:])
