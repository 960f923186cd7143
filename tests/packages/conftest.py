"""The tests of the packages in $NPUPROF_DIST, which scripts/test-packages builds."""

import contextlib
import sys

import pytest

from built import find_package, make_root, unpack
from harness import Agent, Daemon
from node import Node


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    return unpack(find_package("*_amd64.deb"), tmp_path_factory.mktemp("deb"))


@pytest.fixture
def daemon(prefix, tmp_path):
    """The .deb's, run on this machine."""
    with contextlib.closing(Daemon(prefix, tmp_path, config="agent_timeout = 20s\n")) as daemon:
        yield daemon.launch()


@pytest.fixture
def node(tmp_path):
    with contextlib.closing(Node(tmp_path / "root")) as node:
        yield node


@pytest.fixture
def start_agent():
    with contextlib.ExitStack() as stack:
        yield lambda *words, **options: stack.enter_context(
            contextlib.closing(Agent(*words, **options))
        )


@pytest.fixture(scope="session")
def oldest():
    return make_root("oldest")


@pytest.fixture
def use_python(monkeypatch, tmp_path):
    """Makes the harness start its engines with this command."""

    def use(*words):
        script = tmp_path / "python"
        script.write_text(f'#!/bin/sh\nexec {" ".join(map(str, words))} "$@"\n')
        script.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(script))

    return use
