"""`python3 -m npuprof doctor`: whether an engine started from this shell would be recorded.

It is for a container, which has this package and not the command. It imports no engine.
"""

from __future__ import annotations

import argparse
import errno
import json
import os
import shlex
import socket
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

from ._agent import admits_plugin
from .engines.hooks import parse_version
from .engines.sglang import releases as sglang
from .engines.vllm import releases as vllm
from .engines.windows import socket_path


class Finding(NamedTuple):
    check: str
    status: str  # ok, warning or failed
    message: str
    remedy: str | None = None


class Engine(NamedTuple):
    package: str
    oldest: str
    newest: str
    version_variable: str
    allow_list: str


ENGINES = (
    Engine("vllm", vllm.FIRST, vllm.NEWEST_CHECKED, "VLLM_VERSION", "VLLM_PLUGINS"),
    Engine(
        "sglang", sglang.FIRST, sglang.NEWEST_CHECKED, "NPUPROF_SGLANG_VERSION", "SGLANG_PLUGINS"
    ),
)


def check_socket() -> Finding:
    path = socket_path()
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.settimeout(5)
            connection.connect(path)
    except OSError as error:
        if error.errno == errno.EACCES:
            remedy = f"ls -ln {shlex.quote(path)}  # join that group, or change socket_mode"
        elif not os.path.isdir(os.path.dirname(path) or "."):
            remedy = f"docker run -v /run/npuprof:{shlex.quote(os.path.dirname(path))} ..."
        else:
            remedy = "sudo npuprof doctor  # on the host"
        cause = error.strerror or error
        return Finding("socket", "failed", f"cannot connect to {path}: {cause}", remedy)
    return Finding("socket", "ok", f"{path} accepts this user")


def check_version(engine: Engine, version: str) -> Finding:
    name, known = f"{engine.package} {version}", f"{engine.oldest} to {engine.newest}"
    if parse_version(version) < parse_version(engine.oldest):
        return Finding("version", "failed", f"{name} is too old: npuprof knows {known}")
    if parse_version(version) > parse_version(engine.newest):
        message = f"{name} is none of {known}; a receipt names each hook that does not fit"
        remedy = f"export {engine.version_variable}=...  # if it is a build of a known release"
        return Finding("version", "warning", message, remedy)
    return Finding("version", "ok", f"{name} is a known release")


def check_allow_list(engine: Engine) -> Finding:
    name = engine.allow_list
    if admits_plugin(name):
        return Finding("plugins", "ok", f"{name} lets the plug-in load")
    remedy = f'export {name}="${{{name}:+${name},}}npuprof"'
    return Finding("plugins", "failed", f"{name} is set and does not list npuprof", remedy)


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def examine() -> Iterator[Finding]:
    yield check_socket()
    if not installed_version("npuprof"):
        message = "the package lacks the entry points that lie beside it"
        yield Finding("plugins", "failed", message, "docker run -v /usr/lib/npuprof/python:... ...")
    found = {
        engine: version for engine in ENGINES if (version := installed_version(engine.package))
    }
    for engine, version in found.items():
        yield check_version(engine, os.environ.get(engine.version_variable) or version)
        yield check_allow_list(engine)
    if not found:
        yield Finding("engines", "warning", f"{sys.executable} has neither vLLM nor SGLang")


def main() -> int:
    parser = argparse.ArgumentParser("python3 -m npuprof", description=__doc__)
    parser.add_argument("verb", choices=["doctor"])
    parser.add_argument("--json", action="store_true")
    wants_json, findings = parser.parse_args().json, list(examine())
    status = max((finding.status for finding in findings), key=["ok", "warning", "failed"].index)

    if wants_json:
        print(json.dumps({"status": status, "checks": [f._asdict() for f in findings]}, indent=2))
    else:
        for finding in findings:
            print(f"{finding.status:9}{finding.check:15}{finding.message}")
            if finding.remedy:
                print(f"{'':24}$ {finding.remedy}")
    return int(status == "failed")


if __name__ == "__main__":
    sys.exit(main())
