"""Each form of the agent records under glibc 2.28 and Python 3.9."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

import hook_calls
import job
import mindie
from built import for_glibc_2_28, run, under_glibc_2_28
from harness import ROOT

# Hides a function from the lookup, as an interpreter with only 3.9's stable ABI would.
HIDE_AS_UTF8 = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void *dlsym(void *handle, const char *name)
{
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");

    if (strcmp(name, "PyUnicode_AsUTF8AndSize") != 0)
        return real(handle, name);
    setenv("WAS_HIDDEN", "1", 1);
    return NULL;
}
"""


@pytest.fixture(params=["deb", "plain build"])
def built(request, prefix):
    return prefix if request.param == "deb" else Path(os.environ["NPUPROF_PREFIX"])


@pytest.fixture(autouse=True)
def old_python(oldest, use_python):
    use_python(*under_glibc_2_28(oldest, oldest / "bin/python3"))


def test_python(built, daemon, start_agent):
    agent = start_agent(daemon, env={"PYTHONPATH": str(built / "lib/npuprof/python")})

    assert agent.run("result = os.confstr('CS_GNU_LIBC_VERSION')") == "glibc 2.28"
    assert agent.run("result = sys.version_info[:2]") == [3, 9]
    hook_calls.assert_arguments_pass(agent)
    job.profile(daemon, agent)


def test_python_with_only_the_stable_abi(daemon, oldest, start_agent, use_python, tmp_path):
    hider = tmp_path / "hider.so"
    flags = [*for_glibc_2_28(oldest), "-shared", "-fPIC", "-ldl", "-o", hider]
    run("cc", "-xc", "-", *flags, input=HIDE_AS_UTF8, stdin=None)
    use_python(f"env LD_PRELOAD={hider}", *under_glibc_2_28(oldest, oldest / "bin/python3"))
    agent = start_agent(daemon)

    assert agent.run("result = os.system('test $WAS_HIDDEN')") == 0
    job.profile(daemon, agent)
    assert daemon.sql("SELECT count(*) FROM requests WHERE id = '请求-7'") == [(1,)]


def test_c(built, daemon, oldest, tmp_path):
    """The program names no libpthread, so libc comes first in the loader's search."""
    program = tmp_path / "engine"
    flags = [f"-I{built}/include", f"-L{built}/lib", f"-Wl,-rpath,{built}/lib"]
    flags += [*for_glibc_2_28(oldest), "-D_GNU_SOURCE", "-lnpuprof", "-lm"]
    run("cc", *(ROOT / "tests/example-engine").glob("*.c"), *flags, "-o", program)

    daemon.start()
    words = [*under_glibc_2_28(oldest, program), "--requests", "10", "--await-window", "1"]
    with subprocess.Popen(words, env=daemon.env, stdout=subprocess.PIPE) as engine:
        client = json.load(engine.stdout)
        requests = daemon.stop()["requests"]

    assert engine.returncode == 0
    assert (requests["finished"], requests["output_tokens"]) == (10, client["total_output_tokens"])


def test_mindie(built, daemon, tmp_path):
    (tmp_path / "lib64").mkdir()
    run(built / "lib/npuprof/mindie/link-drop-in", tmp_path)
    env = daemon.env | {"ASCEND_HOME_PATH": str(tmp_path), "HOME": str(tmp_path)}

    with contextlib.closing(mindie.Engine(tmp_path / "log", env)) as engine:
        assert engine.ask("__import__('os').confstr('CS_GNU_LIBC_VERSION')") == "glibc 2.28"
        daemon.wait_for_agents(1)
        daemon.start()
        truth = engine.serve()
        daemon.stop()
    mindie.assert_requests(daemon.session_path(), truth)
