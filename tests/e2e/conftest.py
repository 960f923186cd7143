"""The tests run against an installed prefix: $NPUPROF_PREFIX, or what scripts/build made."""

import contextlib
import os
import random
from pathlib import Path

import pytest

from faults import Generator
from harness import ROOT, Agent, Daemon

pytest_plugins = ["browser", "chinese", "command"]
os.environ["LANGUAGE"] = "en"  # whatever the developer's locale


@pytest.fixture(scope="session")
def prefix():
    path = Path(os.environ.get("NPUPROF_PREFIX", ROOT / "build/prefix")).resolve()
    assert (path / "bin/npuprofd").exists(), f"nothing is installed in {path}: run scripts/build"
    return path


@pytest.fixture
def start_daemon(prefix, tmp_path_factory):
    """Takes Daemon's options. With launch=False, the test starts it."""
    with contextlib.ExitStack() as stack:

        def start(launch=True, **options):
            daemon = Daemon(prefix, tmp_path_factory.mktemp("daemon"), **options)
            stack.callback(daemon.close)
            return daemon.launch() if launch else daemon

        yield start


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def start_agent():
    """Takes a daemon, and npuprof.open()'s options."""
    with contextlib.ExitStack() as stack:

        def start(daemon, **options):
            agent = Agent(daemon, **options)
            stack.callback(agent.leave)
            return agent

        yield start


@pytest.fixture
def start_generator():
    """Takes a daemon, and Generator's options."""
    with contextlib.ExitStack() as stack:

        def start(daemon, *arguments, **options):
            generator = Generator(daemon, *arguments, **options)
            stack.callback(generator.close)
            return generator

        yield start


@pytest.fixture
def agent(daemon, start_agent):
    """Of the instance "model", and connected to `daemon`."""
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)
    return agent


def pytest_runtest_setup(item):
    """Each test draws the same numbers in every run, and other ones than the next test."""
    random.seed(item.nodeid)


def pytest_sessionfinish(session):
    """What is skipped on a laptop must not be skipped unnoticed in CI."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nerror: tests were skipped, which fails under CI")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
