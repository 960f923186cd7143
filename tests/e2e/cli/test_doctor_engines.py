"""Why an engine has no agent. After each remedy the engine is started again, and must connect."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from containers import (
    NOBODY,
    PYTHON,
    cgroup,
    container,
    entering,
    first_process,
    needs_namespaces,
    two_mounts,
)
from doctor import ALLOW_LISTS, SECRET, apply, examine, expect, recording
from harness import wait_until

# Loads plug-ins as vLLM and SGLang do, or CANN's library as MindIE does.
ENGINE = """
import contextlib, ctypes, importlib.metadata, os, sys

name = os.path.basename(sys.argv[0])
if name == "mindie_llm_server":
    library = ctypes.CDLL(os.environ["ASCEND_HOME_PATH"] + "/lib64/libms_service_profiler.so")
    getattr(library, "IsEnable", int)(20)
else:
    if name == "sglang":  # our sitecustomize does this once SGLang's runtime is imported
        with contextlib.suppress(ImportError):
            import npuprof
    allowed = os.environ.get(f"{name.upper()}_PLUGINS", "npuprof").split(",")
    for package in importlib.metadata.distributions():
        for plugin in package.entry_points:
            if plugin.group.startswith(name) and plugin.name in allowed:
                with contextlib.suppress(ImportError):
                    plugin.load()
                    sys.modules["npuprof"].open("model")
print("ready", flush=True)
sys.stdin.read()
"""
ID = "fedcba9876543210" * 4


@pytest.fixture
def folder():
    """Has the engines, and other users can reach it."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        for program in ("vllm", "sglang", "mindie_llm_server"):
            Path(name, program).write_text(ENGINE)
        yield Path(name)


@pytest.fixture
def spawn():
    with contextlib.ExitStack() as stack:

        def start(command, env, **options):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen(command, env=env, **pipes, **options)
            stack.callback(process.communicate)
            stack.callback(process.kill)
            assert process.stdout.readline() == b"ready\n"
            return process

        yield start


@pytest.fixture
def start(spawn, folder):
    def start(env, program="vllm", wrapper=()):
        command = [*wrapper, PYTHON, "-u", folder / program, "serve", "--api-key", SECRET]
        return spawn(command, env | {"HF_TOKEN": SECRET}).pid

    return start


@pytest.fixture
def start_contained(spawn, folder, tmp_path_factory):
    """Takes the options of docker run."""

    def start(*options, program="vllm", **how):
        mounts, variables = {"/app": folder}, [f"HF_TOKEN={SECRET}"]
        for option, value in zip(options[::2], options[1::2]):
            if option == "-v":
                mounts[value.split(":")[1]] = value.split(":")[0]
            else:
                variables.append(value)
        command = container(tmp_path_factory.mktemp("image") / "root", mounts, **how)
        command += ["env", "-i", *variables, PYTHON, f"/app/{program}", "serve"]
        return first_process(spawn(command, None))

    return start


def without(env, *names):
    return {name: value for name, value in env.items() if name not in names}


def expect_connected(daemon, pid):
    wait_until(lambda: pid in [each["pid"] for each in daemon.get("/agents")["agents"]])
    expect(daemon, "engines", "ok", "has 1 agent connected", pid)


@pytest.mark.parametrize(("program", "name"), [("vllm", "vLLM"), ("sglang", "SGLang")])
def test_no_pythonpath(daemon, start, program, name):
    env = daemon.env | {"PYTHONPATH": f"/{SECRET}"}
    pid = start(env, program)
    phrase = f"{name} (pid {pid}) has no agent: the npuprof package is not on its PYTHONPATH"
    env = apply(expect(daemon, "engines", "failed", phrase, pid), env)

    assert env["PYTHONPATH"].endswith(f":/{SECRET}")
    expect_connected(daemon, start(env, program))


@pytest.mark.parametrize(
    ("variable", "value"),
    [("VLLM_PLUGINS", f"{SECRET},npuprof2"), ("VLLM_PLUGINS", ""), ("SGLANG_PLUGINS", SECRET)],
)
def test_an_allow_list_without_npuprof(daemon, start, variable, value):
    env, program = daemon.env | {variable: value}, variable.split("_")[0].lower()
    remedy = expect(daemon, "engines", "failed", f"{variable} is set", start(env, program))

    env = apply(remedy, env)
    assert env[variable].startswith(value)
    expect_connected(daemon, start(env, program))


@pytest.mark.parametrize(("engine", "listed", "is_excluded"), ALLOW_LISTS)
def test_a_list_is_read_as_its_engine_reads_it(daemon, start, engine, listed, is_excluded):
    env = without(daemon.env, "PYTHONPATH") | {f"{engine.upper()}_PLUGINS": listed}
    findings = examine(daemon, start(env, engine), check="engines")

    assert any("does not list npuprof" in each["message"] for each in findings) == is_excluded


def test_all_causes_are_told_at_once(daemon, start, tmp_path):
    env = without(daemon.env, "PYTHONPATH")
    env |= {"VLLM_PLUGINS": "ascend", "NPUPROF_SOCKET": str(tmp_path / "other.sock")}
    findings = examine(daemon, start(env), check="engines")

    assert len(findings) == 3
    for finding in findings:
        env = apply(finding["remedy"], env)
    expect_connected(daemon, start(env))


def test_an_engine_older_than_the_install(daemon, start, tmp_path):
    env = daemon.env | {"PYTHONPATH": str(tmp_path / "python")}
    pid = start(env)
    time.sleep(0.05)  # start times are in ticks
    shutil.copytree(daemon.env["PYTHONPATH"], tmp_path / "python")
    remedy = expect(daemon, "engines", "failed", "started before npuprof was installed", pid)

    assert recording(remedy.removeprefix("sudo "), "kill", env) == [str(pid)]
    expect_connected(daemon, start(env))


def test_a_package_from_pip_is_found(daemon, start, tmp_path, folder):
    site = tmp_path / "site-packages"
    shutil.copytree(daemon.env["PYTHONPATH"], site)
    shutil.copy(site / "npuprof/_agent.abi3.so", site / "torch.so")
    load = (
        f"import mmap; f = open({str(site / 'torch.so')!r}); m = mmap.mmap(f.fileno(), 0, prot=1)"
    )
    (folder / "vllm").write_text(load + ENGINE)
    env = without(daemon.env, "PYTHONPATH") | {"VLLM_PLUGINS": "ascend"}

    expect(daemon, "engines", "failed", "VLLM_PLUGINS", start(env))


def test_a_hidden_sitecustomize(daemon, start, tmp_path, folder):
    (tmp_path / "sitecustomize.py").touch()
    (folder / "sglang").write_text(
        "import sys\n"
        "if any(hasattr(finder, 'npuprof_folder') for finder in sys.meta_path):\n"
        "    import npuprof; npuprof.open()\n"
        "print('ready', flush=True); input()"
    )
    env = daemon.env | {"PYTHONPATH": f"{tmp_path}:{daemon.env['PYTHONPATH']}"}
    remedy = expect(daemon, "engines", "failed", "another sitecustomize", start(env, "sglang"))

    expect_connected(daemon, start(apply(remedy, env), "sglang"))


def test_an_engine_that_is_still_starting(daemon, start, folder):
    (folder / "vllm").write_text("print('ready', flush=True); input()")

    expect(daemon, "engines", "unknown", "no agent yet", start(daemon.env))


def test_an_agent_that_waits_for_the_daemon(daemon, start):
    daemon.terminate()
    daemon.config.write_text(f"state_dir = {daemon.state}\n")

    expect(daemon, "engines", "ok", "needs only the daemon", start(daemon.env))
    expect(daemon, "engines", "failed", "PYTHONPATH", start(without(daemon.env, "PYTHONPATH")))


def test_an_agent_that_is_turned_away(start_daemon, start):
    daemon = start_daemon(config="max_agents = 1\n")
    expect_connected(daemon, start(daemon.env))
    pid = start(daemon.env)
    wait_until(lambda: daemon.get("/status")["warnings"])

    assert str(daemon.config) in expect(daemon, "engines", "failed", "raise max_agents", pid)


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("python3.11 -X dev -m vllm.entrypoints.openai.api_server --model m", "vLLM"),
        ("/usr/bin/python3 -m sglang.launch_server", "SGLang"),
        ("./bin/mindieservice_daemon", "MindIE"),
        ("VLLM::EngineCore_DP0", "vLLM"),
        ("sglang::scheduler_TP0", "SGLang"),
        ("python3 /usr/bin/vllm bench serve", None),
        ("timeout 60 vllm serve", None),
        ("less vllm serve.log", None),
        ("python3 -m sglang.launch_server_test", None),
    ],
)
def test_engines_are_known_by_their_commands(daemon, spawn, idler, words, name):
    pid = spawn(words.split(), daemon.env, executable=idler).pid
    finding = examine(daemon, pid, check="engines")[0]

    assert finding["message"].startswith(f"{name} (pid {pid})" if name else "no vLLM")


@pytest.fixture(scope="module")
def idler(tmp_path_factory):
    """Takes any arguments. With FORK set it has a child with the same."""
    path = tmp_path_factory.mktemp("idler") / "idler"
    source = """
        #include <stdlib.h>
        #include <unistd.h>
        int main(void) {
            char c;
            if (!getenv("FORK") || fork()) write(1, "ready\\n", 6);
            return read(0, &c, 1);
        }
    """
    subprocess.run(["cc", "-xc", "-o", path, "-"], input=source, text=True, check=True)
    return path


def test_an_engine_of_several_processes_is_one(daemon, spawn, idler):
    env = without(daemon.env, "PYTHONPATH") | {"FORK": "1"}
    pid = spawn(["vllm", "serve"], env, executable=idler).pid

    expect(daemon, "engines", "failed", f"pid {pid}", pid)


def cann_home(path):
    (path / "lib64").mkdir(parents=True)
    source = "int vendors;"
    command = ["cc", "-shared", "-xc", "-o", path / "lib64/libms_service_profiler.so", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return path


@needs_namespaces
def test_mindie_without_the_drop_in(daemon, start, tmp_path):
    home = cann_home(tmp_path / os.fsdecode(b"it's $(touch x) \x1b\n\xff \xe6\xa8\xa1"))
    env = daemon.env | {"ASCEND_HOME_PATH": str(home), "HOME": str(tmp_path)}
    pid = start(env, "mindie_llm_server")
    time.sleep(0.05)  # start times are in ticks
    remedy = expect(daemon, "engines", "failed", "drop-in is not linked", pid)

    assert remedy.isprintable()
    assert "\x1b" not in daemon.cli("doctor", "--config", daemon.config, pid).stdout
    apply(remedy, env)
    expect(daemon, "engines", "failed", "started before", pid)
    expect_connected(daemon, start(env, "mindie_llm_server"))


@pytest.fixture
def public_env(daemon, folder):
    shutil.copytree(daemon.env["PYTHONPATH"], folder / "lib/python")
    return daemon.env | {"PYTHONPATH": str(folder / "lib/python")}


@needs_namespaces
@pytest.mark.parametrize(
    ("path", "phrase"), [("lib", "may not enter"), ("lib/python/npuprof", "may not read")]
)
def test_a_package_that_its_user_cannot_read(daemon, start, folder, public_env, path, phrase):
    (folder / path).chmod(0o700)
    findings = examine(daemon, start(public_env, wrapper=NOBODY), check="engines")

    assert phrase in findings[0]["message"]
    apply(findings[0]["remedy"], public_env)
    expect_connected(daemon, start(public_env, wrapper=NOBODY))


@needs_namespaces
@pytest.mark.parametrize(
    ("is_folder", "phrase"), [(False, "may not connect"), (True, "may not enter")]
)
def test_a_socket_that_its_user_cannot_reach(daemon, start, public_env, is_folder, phrase):
    (daemon.socket.parent if is_folder else daemon.socket).chmod(0o700)
    pid = start(public_env, wrapper=NOBODY)

    apply(expect(daemon, "engines", "failed", phrase, pid), public_env)
    expect_connected(daemon, pid)


@needs_namespaces
def test_a_socket_for_a_group(daemon, start, public_env):
    os.chown(daemon.socket, 0, 4321)
    daemon.socket.chmod(0o660)
    remedy = expect(daemon, "engines", "failed", "socket_group", start(public_env, wrapper=NOBODY))

    assert recording(remedy, "usermod", public_env) == ["-aG", "4321", "nobody"]
    expect_connected(daemon, start(public_env, wrapper=[*NOBODY[:-1], "--groups", "4321"]))


@needs_namespaces
def test_another_users_engine_takes_root(daemon, start, folder):
    pid = start(without(daemon.env, "PYTHONPATH"))
    daemon.config = folder / "npuprofd.conf"
    daemon.config.touch()
    how = {"wrapper": NOBODY, "program": shutil.copy(daemon.prefix / "bin/npuprof", folder)}
    remedy = expect(daemon, "engines", "unknown", "only root can see why", pid, **how)

    words = recording(remedy, "sudo", daemon.env)
    assert words[:2] == ["-E", "npuprof"]
    assert "PYTHONPATH" in daemon.cli(*words[2:]).stdout


def docker_options(findings, env):
    """What the remedies add to docker run, without its name and the dots."""
    return [word for each in findings for word in recording(each["remedy"], "docker", env)[1:-1]]


@needs_namespaces
def test_a_container_without_the_mounts(daemon, start_contained, tmp_path):
    with cgroup(tmp_path / "cgroups", f"docker/{ID}") as group:
        pid = start_contained(cgroup=group)
        try:
            findings = examine(daemon, pid, check="engines")
        finally:
            os.kill(pid, 9)

    assert [f"container {ID[:12]})" in each["message"] for each in findings] == [True, True]
    assert "package is not mounted" in findings[0]["message"]
    assert "socket is not mounted" in findings[1]["message"]
    expect_connected(daemon, start_contained(*docker_options(findings, daemon.env)))


@needs_namespaces
@pytest.mark.parametrize(
    ("path", "restart", "recreate"),
    [
        (f"libpod-{ID}.scope", "podman restart", "podman run -v "),
        (f"isulad/{ID}", "isula restart", "isula run -v "),
        (f"kubepods/pod{'a' * 32}/{ID}", "crictl stop", "kubectl edit "),
    ],
)
def test_remedies_use_the_containers_own_tool(
    daemon, start_contained, tmp_path, path, restart, recreate
):
    (tmp_path / "python").mkdir()
    options = ["-v", f"{tmp_path}/python:/opt/npuprof", "-e", "PYTHONPATH=/opt/npuprof"]
    with cgroup(tmp_path / "cgroups", path) as group:
        pid = start_contained(*options, cgroup=group)
        try:
            time.sleep(0.05)  # start times are in ticks
            shutil.copytree(daemon.env["PYTHONPATH"], tmp_path / "python", dirs_exist_ok=True)
            late, socket = examine(daemon, pid, check="engines")
        finally:
            os.kill(pid, 9)

    assert late["remedy"] == f"{restart} {ID[:12]}"
    assert socket["remedy"].startswith(recreate)


@needs_namespaces
def test_a_container_with_the_mounts_and_no_variable(daemon, start_contained):
    mounts = [w for inner, outer in two_mounts(daemon).items() for w in ("-v", f"{outer}:{inner}")]
    remedy = expect(daemon, "engines", "failed", "not on its PYTHONPATH", start_contained(*mounts))

    path = apply(remedy, without(daemon.env, "PYTHONPATH"))["PYTHONPATH"]
    expect_connected(daemon, start_contained(*mounts, "-e", f"PYTHONPATH={path}"))


@needs_namespaces
def test_a_container_with_the_socket_mounted_and_not_its_folder(daemon, start_contained):
    package = ["-v", f"{daemon.env['PYTHONPATH']}:/opt/npuprof", "-e", "PYTHONPATH=/opt/npuprof"]
    pid = start_contained(*package, "-v", f"{daemon.socket}:/run/npuprof/agent.sock")
    expect_connected(daemon, pid)
    daemon.terminate()
    findings = examine(daemon.launch(), pid, check="engines")

    assert "mount the folder" in findings[0]["message"]
    expect_connected(daemon, start_contained(*package, *docker_options(findings, daemon.env)))


@needs_namespaces
def test_mindie_in_a_container(daemon, start_contained, tmp_path):
    home = cann_home(tmp_path / "cann")
    home.chmod(0o755)
    options = ["-v", f"{home}:/cann", "-e", "ASCEND_HOME_PATH=/cann"]
    findings = examine(
        daemon, start_contained(*options, program="mindie_llm_server"), check="engines"
    )
    assert "drop-in is not mounted" in findings[0]["message"]

    options += docker_options(findings, daemon.env)
    pid = start_contained(*options, program="mindie_llm_server")
    time.sleep(0.05)  # start times are in ticks
    remedy = expect(daemon, "engines", "failed", "drop-in is not linked in /cann/lib64", pid)
    subprocess.run(["chroot", f"/proc/{pid}/root", "sh", "-c", remedy], check=True)

    expect(daemon, "engines", "failed", "started before", pid)  # the link is to a path in there
    expect_connected(daemon, start_contained(*options, program="mindie_llm_server"))


@needs_namespaces
def test_an_engine_that_is_a_unit_is_restarted_by_systemd(daemon, folder, tmp_path):
    """The shell is pid 1 here, as systemd would be."""
    script = f"""
        echo 0 >"$0/cgroup.procs" && mkfifo {folder}/ready
        sleep 600 | PYTHONPATH={folder}/late setsid {PYTHON} {folder}/vllm serve >{folder}/ready &
        read -r line <{folder}/ready && sleep 0.05 && cp -r "$PYTHONPATH" {folder}/late
        "$@"
    """
    with cgroup(tmp_path / "cgroups", r"system.slice/my\x2dmodel.service") as group:
        wrapper = [*entering(group.parents[1]), "unshare", "--cgroup"]  # which makes that the root
        wrapper += ["--pid", "--fork", "--mount-proc", "sh", "-c", script, group]
        remedy = expect(daemon, "engines", "failed", "started before", 1, wrapper=wrapper)

    assert recording(remedy, "systemctl", daemon.env) == ["restart", r"my\x2dmodel.service"]


@needs_namespaces
def test_with_no_pid_every_engine_is_found(daemon, folder):
    """In a pid namespace, where there are no others."""
    engine = f"sleep 600 | {PYTHON} {folder}/$name serve"
    command = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c"]
    script = f"""
        mkfifo {folder}/ready
        for name in vllm sglang; do
            {engine} >{folder}/ready & read -r line <{folder}/ready
        done
        "$@"
    """
    command += [script, "sh", daemon.prefix / "bin/npuprof", "doctor", "--config", daemon.config]
    env = without(daemon.env, "PYTHONPATH")
    result = subprocess.run(command, env=env, capture_output=True, text=True)

    assert result.returncode == 1
    assert [f"{name} (pid" in result.stdout for name in ("vLLM", "SGLang")] == [True, True]
