"""The agent as pip installs it, far from the checkout."""

import sys

import pytest

import job
from built import find_package, run, under_glibc_2_28
from harness import ROOT

PLUG_INS = """
    from importlib.metadata import distribution
    result = {entry.group: callable(entry.load()) for entry in distribution("npuprof").entry_points}
"""


@pytest.fixture
def profile_with(daemon, start_agent, use_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def profile(*python):
        use_python("env --unset PYTHONPATH", *python)
        agent = start_agent(daemon)
        assert agent.run("result = npuprof.__file__").startswith(str(tmp_path / "venv"))
        assert agent.run(PLUG_INS) == {"vllm.general_plugins": True, "sglang.srt.plugins": True}
        job.profile(daemon, agent)

    return profile


def test_the_wheel_under_python_3_9_and_glibc_2_28(oldest, profile_with, tmp_path):
    wheel = find_package("*-cp39-abi3-manylinux_2_28_x86_64.whl")
    run(oldest / "bin/python3", "-m", "venv", "--system-site-packages", "--without-pip", "venv")
    python = under_glibc_2_28(oldest, tmp_path / "venv/bin/python")
    run(*python, "-m", "pip", "install", "--no-index", wheel)

    profile_with(*python)


def test_a_git_url(profile_with, tmp_path):
    """Of the last commit."""
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", f"git+{ROOT.as_uri()}")

    profile_with(tmp_path / "venv/bin/python")
