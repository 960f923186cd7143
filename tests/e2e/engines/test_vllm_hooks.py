"""scripts/check-hooks, on real releases and on copies with a known change."""

import subprocess
import sys
import tarfile
import zipfile

import pytest

import vllm_server
from harness import ROOT
from vllm_server import RELEASES_DIR, RIG_DIR

pytestmark = pytest.mark.vllm

INSTALLED = RIG_DIR / "env/lib/python3.11/site-packages/vllm"


def check_hooks(*words):
    command = [sys.executable, ROOT / "scripts/check-hooks", *words]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("release", ["0.7.3", "0.10.2", "0.35.0"])
def test_every_hook_fits_the_real_source(release):
    vllm_server.require(release)
    packages = RELEASES_DIR / release / "packages"
    engine = INSTALLED if release == "0.10.2" else packages / "vllm"
    plugins = list(packages.glob("vllm_ascend"))
    status, output = check_hooks("-v", engine, *plugins)

    assert status == 0, output
    assert f"vllm {release}: " in output
    assert (":NPUWorker\n" in output) == (release != "0.7.3")
    assert ("._generate_process_reqs_hidden_states\n" in output) == (release == "0.10.2")


def test_a_renamed_method_field_or_argument_is_found(tmp_path):
    vllm_server.require()
    with zipfile.ZipFile(tmp_path / "vllm.whl", "w") as wheel:
        for path in INSTALLED.rglob("*.py"):
            text = path.read_text().replace("def _free_request(", "def _release(")
            text = text.replace("num_prompt_tokens", "prompt_size")
            text = text.replace("def _preempt(self, seq_group", "def _preempt(self, why, seq_group")
            wheel.writestr(str(path.relative_to(INSTALLED.parent)), text)
    (tmp_path / "plugin/__init__.py").parent.mkdir()
    (tmp_path / "plugin/__init__.py").write_text(
        "from vllm.v1.worker.gpu_worker import Worker as Base\n"
        "class Worker(Base):\n"
        "    def __init__(self): pass\n"
    )
    with tarfile.open(tmp_path / "plugin.tar.gz", "w:gz") as sdist:
        sdist.add(tmp_path / "plugin", "plugin-1.0/src/plugin")
    status, output = check_hooks(tmp_path / "vllm.whl", tmp_path / "plugin.tar.gz")

    assert status == 1
    assert "Scheduler._free_request does not exist" in output
    assert "Request.num_prompt_tokens, which does not exist" in output
    assert "Scheduler._preempt takes (why, seq_group" in output
    assert "plugin:Worker does not call its base's __init__" in output


def test_what_is_no_release_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("text")
    (tmp_path / "vllm").mkdir()
    for source, cause in (
        ("absent", "No such file"),
        ("notes.txt", "not a folder"),
        (".", "none of"),
    ):
        status, output = check_hooks(tmp_path / source)
        assert (status, cause in output) == (2, True), output

    (tmp_path / "vllm/__init__.py").touch()
    assert "give --version" in check_hooks(tmp_path)[1]
    assert check_hooks(tmp_path, "--version", "0.10.2")[0] == 1
