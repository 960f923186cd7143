"""The doctor that a container has: the Python package's."""

import json
import subprocess
import sys

import pytest

from doctor import ALLOW_LISTS


@pytest.fixture
def examine(daemon, tmp_path):
    """Takes an installed engine as "vllm-0.10.2", and variables. Gives what is not ok, by check."""

    def run(engine, **variables):
        name, version = engine.split("-")
        (tmp_path / f"{engine}.dist-info").mkdir(exist_ok=True)
        (tmp_path / f"{engine}.dist-info/METADATA").write_text(
            f"Name: {name}\nVersion: {version}\n"
        )
        command = [sys.executable, "-m", "npuprof", "doctor", "--json"]
        result = subprocess.run(command, env=daemon.env | variables, cwd=tmp_path, stdout=-1)
        answer = json.loads(result.stdout)
        assert result.returncode == (answer["status"] == "failed")
        return {check["check"]: check for check in answer["checks"] if check["status"] != "ok"}

    return run


@pytest.mark.parametrize(
    ("engine", "variables", "expected"),
    [
        ("vllm-0.10.2", {}, {}),
        ("vllm-0.6.6", {}, {"version": "failed"}),
        ("vllm-9.0.0", {}, {"version": "warning"}),
        ("vllm-0.1.dev7", {}, {"version": "warning"}),
        ("vllm-0.1.dev7", {"VLLM_VERSION": "0.11.0"}, {}),
        ("other-1.0.0", {}, {"engines": "warning"}),
    ],
)
def test_releases(examine, engine, variables, expected):
    found = examine(engine, **variables)
    assert {name: check["status"] for name, check in found.items()} == expected


@pytest.mark.parametrize(("engine", "listed", "is_excluded"), ALLOW_LISTS)
def test_a_list_is_read_as_its_engine_reads_it(examine, engine, listed, is_excluded):
    found = examine(f"{engine}-1.0.0", **{f"{engine.upper()}_PLUGINS": listed})
    assert ("plugins" in found) == is_excluded


def test_the_remedy_for_a_list_mends_it(examine):
    remedy = examine("vllm-0.10.2", VLLM_PLUGINS="ascend")["plugins"]["remedy"]
    script = f'VLLM_PLUGINS=ascend; {remedy}; printf %s "$VLLM_PLUGINS"'
    mended = subprocess.check_output(["sh", "-c", script], text=True)

    assert mended == "ascend,npuprof"
    assert examine("vllm-0.10.2", VLLM_PLUGINS=mended) == {}


def test_an_unmounted_folder_is_told_from_a_stopped_daemon(examine, tmp_path):
    def remedy(path):
        return examine("vllm-0.10.2", NPUPROF_SOCKET=str(tmp_path / path))["socket"]["remedy"]

    assert remedy("unmounted/agent.sock").startswith("docker run -v")
    assert "on the host" in remedy("agent.sock")
