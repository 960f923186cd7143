"""An engine's settings, as facts. Only what an adapter names is recorded, at every depth."""

from __future__ import annotations

import dataclasses
import enum
import os
import platform
import re
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from . import process

DEPTH_MAX = 8


class _Filter:
    """Keeps the allowed keys and plain values. Any other object could print as anything."""

    def __init__(self, keys: Container[str]) -> None:
        self.keys = keys
        self.left_out = 0

    def apply(self, value: object, depth: int = 0) -> object:
        if isinstance(value, enum.Enum):
            return value.value if isinstance(value.value, str) else value.name
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if isinstance(value, os.PathLike) or type(value).__name__ == "dtype":
            return str(value)
        if dataclasses.is_dataclass(value):
            value = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
        if isinstance(value, (list, tuple)) and depth < DEPTH_MAX:
            return [self.apply(item, depth + 1) for item in value]
        if isinstance(value, Mapping) and depth < DEPTH_MAX:
            allowed = [key for key in value if key in self.keys]
            self.left_out += len(value) - len(allowed)
            return {key: self.apply(value[key], depth + 1) for key in allowed}
        self.left_out += 1
        return None


def describe(
    settings: Mapping[str, object],
    nested_keys: Container[str],
    packages: Iterable[str],
    variables: Iterable[str],
) -> None:
    """State these settings, the versions of CANN and these packages, and these variables."""
    facts: dict[str, object] = {}
    for name, value in settings.items():
        allowed = _Filter(nested_keys)
        facts[name] = allowed.apply(value)
        facts[f"{name}_left_out"] = allowed.left_out or None
    facts["cann_version"] = cann_version()
    facts.update({f"{name}_version": process.package_version(name) for name in packages})
    facts.update({name: os.environ.get(name) for name in variables})
    process.describe(facts, prefix="setting.")


def cann_version() -> str | None:
    """The version of the toolkit that set_env.sh chose."""
    try:
        folder = Path(os.environ["ASCEND_HOME_PATH"], f"{platform.machine()}-linux")
        text = (folder / "ascend_toolkit_install.info").read_text(errors="replace")
    except (KeyError, OSError):
        return None
    match = re.search(r"^version=(\S+)", text, re.MULTILINE)
    return match[1] if match else None
