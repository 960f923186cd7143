"""The way in for releases of SGLang that load no plug-ins, and what it must leave alone."""

import os
import subprocess
import sys
import textwrap

import pytest

import sglang_server
from harness import ROOT

REPORT = "import sys, sitecustomize as s; print(getattr(s, 'NAME', None), 'npuprof' in sys.modules)"


@pytest.fixture
def folder(prefix):
    return prefix / "lib/npuprof/python"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path.parent


def run(folders, code, **variables):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders)), **variables}
    result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_the_hidden_one_runs_once_and_takes_its_place(folder, tmp_path):
    other = write(tmp_path / "sitecustomize.py", "print('ran'); NAME = 'other'")

    result = run([folder, folder / "npuprof/startup", folder, other], REPORT)

    assert (result.stdout, result.stderr) == ("ran\nother False\n", "")


def test_the_hidden_one_fails_as_it_would_alone(folder, tmp_path):
    other = write(tmp_path / "sitecustomize.py", "raise ValueError('broken')")

    assert "broken" in run([other], "pass").stderr
    assert run([folder, other], "pass").stderr == run([other], "pass").stderr


def test_one_that_hands_on_too_makes_no_loop(folder, tmp_path):
    text = f"""
        import runpy
        print("ran")
        runpy.run_path({str(folder / "sitecustomize.py")!r})
    """
    other = write(tmp_path / "sitecustomize.py", text)

    for folders in ([folder, other], [other, folder]):
        result = run(folders, "pass")
        assert (result.stdout, result.stderr) == ("ran\n", "")


@pytest.mark.parametrize(
    ("version", "has_plugins", "warning"),
    [
        ("0.4.6", False, "recorded from 0.5.7"),
        ("0.5.9", False, "TokenizerManager.__init__ does not fit"),
        ("0.0.0.dev0", False, "SchedulerOutputProcessorMixin.stream_output does not fit"),
        ("1.0.1", True, None),  # its own loader decides, by SGLANG_PLUGINS
    ],
)
def test_a_release_that_does_not_fit_runs_on(folder, tmp_path, version, has_plugins, warning):
    write(tmp_path / "sglang/__init__.py", "")
    write(tmp_path / "sglang/version.py", f"__version__ = {version!r}")
    write(tmp_path / "sglang/srt/engine.py", "print('served')")
    if has_plugins:
        write(tmp_path / "sglang/srt/plugins/__init__.py", "")

    result = run([folder, tmp_path], "import sglang.srt.engine")

    assert result.stdout == "served\n"
    assert warning in result.stderr if warning else not result.stderr


@pytest.mark.sglang
@pytest.mark.parametrize("release", ["0.5.9", "1.0.1"])
def test_every_hook_fits_the_source(release):
    sglang_server.require(release)
    source = sglang_server.RIG_DIR / release / "packages/sglang"
    command = [sys.executable, ROOT / "scripts/check-hooks", source, "--version", release]

    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
