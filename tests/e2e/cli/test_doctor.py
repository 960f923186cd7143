"""The doctor's checks of the node. Each fault is provoked, and mended as the doctor says."""

import ctypes
import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from containers import NOBODY, needs_namespaces
from doctor import apply, examine, expect, recording
from harness import free_port, wait_until

CLOCKS = "/sys/devices/system/clocksource/clocksource0"
RESTART = "systemctl restart npuprofd"


def over(folder, place):
    """A wrapper under which `folder` is seen at `place`."""
    script = f'mount --bind "$0" {place} && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, str(folder)]


def settled(daemon):
    wait_until(lambda: daemon.get("/status")["driver"]["state"] != "starting")
    return daemon


@pytest.fixture
def open_folder():
    """One that other users can reach."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def stopped(start_daemon):
    daemon = start_daemon(launch=False)
    daemon.port = free_port()
    daemon.config.write_text(f"state_dir = {daemon.state}\n")
    return daemon


@pytest.fixture
def dev(tmp_path):
    (tmp_path / "dev").mkdir()
    for name in ("davinci_manager", "davinci0", "null"):
        (tmp_path / "dev" / name).touch()
    return tmp_path / "dev"


def test_a_sound_node_passes_and_says_that_it_is_simulated(daemon, agent):
    findings = {each["check"]: each for each in examine(settled(daemon), agent.pid)}

    assert "8 NPUs are simulated" in findings.pop("driver")["message"]
    findings.pop("clock")  # this machine's
    assert {name: each["status"] for name, each in findings.items()} == dict.fromkeys(
        [
            "configuration",
            "daemon",
            "version",
            "socket",
            "disk",
            "engines",
            "agent_version",
            "hooks",
        ],
        "ok",
    )


def test_people_get_a_line_for_each_check_and_a_whole_command(stopped, start_agent):
    result = stopped.cli("doctor", "--config", stopped.config, start_agent(stopped).pid)

    assert result.returncode == 1
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert any(line.startswith("failed daemon no daemon answers") for line in lines)
    assert any(line.endswith("systemctl enable --now npuprofd") for line in lines)


@pytest.mark.parametrize(("word", "status"), [("vllm", 2), ("0", 2), ("2147483647", 1)])
def test_a_wrong_pid_is_refused(daemon, word, status):
    result = daemon.cli("doctor", word)

    assert (result.returncode, result.stdout) == (status, "")
    assert word in result.stderr


def test_a_wrong_configuration(daemon, tmp_path):
    daemon.config = tmp_path / "it's $(here).conf"
    expect(daemon, "configuration", "failed", "cannot read")
    daemon.config.write_text("\nsample_hertz = 5\n")
    remedy = expect(daemon, "configuration", "failed", "line 2: unknown setting 'sample_hertz'")

    env = daemon.env | {"EDITOR": "sed -i s/hertz/hz/"}
    assert recording(remedy.removeprefix("sudo ").replace("&& sudo", "&&"), "systemctl", env) == [
        "restart",
        "npuprofd",
    ]
    expect(daemon, "configuration", "ok", "is valid")


def test_a_daemon_that_is_down(stopped):
    assert expect(stopped, "daemon", "failed", "no daemon answers").endswith("--now npuprofd")
    expect(stopped, "disk", "ok", str(stopped.state))

    expect(stopped.launch(), "daemon", "ok", stopped.url)


def test_a_daemon_at_another_address(daemon):
    daemon.config.write_text(f"listen = 127.0.0.1:{daemon.port}\n")
    env = {"NPUPROF_URL": f"http://127.0.0.1:{free_port()}"}
    remedy = expect(daemon, "daemon", "failed", f"runs as pid {daemon.process.pid}", env=env)

    expect(daemon, "daemon", "ok", daemon.url, env=apply(remedy, daemon.env | env))


@needs_namespaces
def test_a_daemon_that_wants_a_token(start_daemon, tmp_path):
    (tmp_path / "token").write_text("hunter2" * 4 + "\n")
    daemon = start_daemon(config=f"token_file = {tmp_path}/token\n")
    remedy = expect(daemon, "daemon", "failed", "NPUPROF_TOKEN")
    assert remedy.startswith("export NPUPROF_TOKEN=")

    expect(daemon, "daemon", "ok", "answers", env=apply(remedy, daemon.env))


def test_a_frozen_daemon(daemon):
    daemon.process.send_signal(signal.SIGSTOP)

    assert expect(daemon, "daemon", "failed", "no whole answer").endswith(RESTART)


def test_a_socket_that_was_removed(daemon):
    daemon.socket.unlink()
    assert expect(daemon, "socket", "failed", str(daemon.socket)).endswith(RESTART)

    daemon.terminate()
    expect(daemon.launch(), "socket", "ok", "takes connections")


@pytest.mark.parametrize(
    ("version", "phrase", "remedy"),
    [("0.0.9", "older", RESTART), ("10.0.0", "newer", "type -a npuprof")],
)
def test_a_daemon_of_another_version(daemon, version, phrase, remedy):
    class Relabel(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(daemon.get(self.path) | {"version": version}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Relabel) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        env = {"NPUPROF_URL": f"http://127.0.0.1:{server.server_port}"}
        try:
            assert expect(daemon, "version", "warning", phrase, env=env).endswith(remedy)
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("dcmi", "script", "status", "phrase", "remedy"),
    [
        ("none", "", "warning", "no NPU is read", "npuprofd.conf"),
        ("/absent/libdcmi.so", "", "failed", "cannot load", "npuprofd.conf"),
        ("sim", "init_error=-8005", "failed", "/dev/davinci_manager", "npu-driver"),
        ("sim", "init_error=-8017", "failed", "did not start", "npu-smi info"),
    ],
)
def test_a_driver_that_the_daemon_cannot_use(start_daemon, dcmi, script, status, phrase, remedy):
    daemon = start_daemon(dcmi=dcmi, config=f"dcmi = {dcmi}\n", env={"NPUPROF_SIM": script})

    assert remedy in expect(settled(daemon), "driver", status, phrase)


def test_a_driver_that_is_still_starting(start_daemon):
    expect(
        start_daemon(env={"NPUPROF_SIM": "init_delay_ms=50000"}), "driver", "unknown", "starting"
    )


def launch_under(daemon, wrapper, program=None):
    command = [*wrapper, program or daemon.command[0], *daemon.command[1:]]
    with daemon.log_path.open("w") as log:
        daemon.process = subprocess.Popen(command, stderr=log)
    wait_until(lambda: "listening" in daemon.log)
    return daemon


@needs_namespaces
def test_a_daemon_in_a_pid_namespace(stopped, start_agent):
    launch_under(stopped, ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])
    try:
        start_agent(stopped)
        stopped.wait_for_agents(1)
        assert "--pid host" in expect(stopped, "agent_pids", "failed", "for 1 of its agents")
    finally:
        stopped.kill()


@needs_namespaces
def test_what_is_hidden_from_a_user_is_unknown(daemon, open_folder):
    daemon.socket.chmod(0o600)
    daemon.config.chmod(0o600)
    script = 'mount -t proc -o hidepid=2 proc /proc && "$@"'
    wrapper = ["unshare", "--mount", "--pid", "--fork", "sh", "-c", script, "sh", *NOBODY]
    program = shutil.copy(daemon.prefix / "bin/npuprof", open_folder)
    findings = examine(daemon, 1, wrapper=wrapper, program=program)

    hidden = {each["check"] for each in findings if "sudo -E npuprof doctor" in str(each["remedy"])}
    assert hidden == {"configuration", "socket", "engines"}
    assert "failed" not in {each["status"] for each in findings}


@needs_namespaces
def test_a_daemon_in_a_sandbox(stopped, dev, prefix):
    stopped.dcmi = str(prefix / "lib/npuprof/libdcmi-sim.so")
    sandbox = [*over(dev, "/dev"), "setpriv", "--bounding-set", "-sys_admin"]
    launch_under(stopped, sandbox)

    assert "systemctl edit" in expect(settled(stopped), "driver", "failed", "mount namespace")


@needs_namespaces
def test_without_the_daemon_the_driver_is_looked_for_and_never_opened(stopped, dev):
    library = shutil.copy(stopped.prefix / "lib/npuprof/libdcmi-sim.so", dev / "libdcmi.so")
    stopped.config.write_text(f"dcmi = {library}\nstate_dir = {stopped.state}\n")
    libc, in_open = ctypes.CDLL(None), 0x20
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as opens:
        for path in (library, dev / "davinci0", dev / "davinci_manager"):
            libc.inotify_add_watch(opens.fileno(), os.fsencode(path), in_open)

        expect(stopped, "driver", "ok", "is there", wrapper=over(dev, "/dev"))
        assert opens.read(4096) is None
        (dev / "davinci0").read_bytes()
        assert opens.read(4096)

    (dev / "davinci_manager").unlink()
    expect(stopped, "driver", "failed", "not installed", wrapper=over(dev, "/dev"))
    os.unlink(library)
    expect(stopped, "driver", "failed", "No such file")


@pytest.fixture
def unprivileged(start_daemon, open_folder, prefix):
    """Starts a daemon as nobody, in the groups that are given."""
    daemon = start_daemon(launch=False, dcmi="none", state=open_folder / "state")
    daemon.config = open_folder / "npuprofd.conf"
    daemon.config.write_text("")
    daemon.state.mkdir()
    program = shutil.copy(prefix / "bin/npuprofd", open_folder)
    for folder in (daemon.state, daemon.socket.parent):
        os.chown(folder, 65534, 65534)

    def start(*groups):
        if daemon.process:
            daemon.terminate()
        daemon.port = free_port()
        user = [*NOBODY[:-1], "--groups", ",".join(groups)] if groups else NOBODY
        return launch_under(daemon, user, program)

    return start


@needs_namespaces
def test_a_daemon_outside_the_drivers_group(unprivileged, dev):
    os.chown(dev / "davinci_manager", 0, 4321)
    os.chmod(dev / "davinci_manager", 0o660)
    daemon, wrapper = unprivileged(), over(dev, "/dev")
    remedy = expect(daemon, "permissions", "failed", "nobody, may not open", wrapper=wrapper)

    option, group, user = recording(f"systemctl() {{ :; }}; {remedy}", "usermod", daemon.env)
    assert (option, user) == ("-aG", "nobody")
    expect(unprivileged(group), "permissions", "ok", "may open", wrapper=wrapper)


@needs_namespaces
def test_a_state_folder_of_another_user(unprivileged):
    daemon = unprivileged()
    os.chown(daemon.state / "sessions", 0, 0)
    remedy = expect(daemon, "disk", "failed", "may not write")

    apply(remedy, daemon.env)
    expect(daemon, "disk", "ok", "MiB free")


def test_a_disk_too_full_for_a_capture(start_daemon):
    daemon = start_daemon(config="min_free_space = 100T\n")
    assert daemon.request("POST", "/start_profile").error["code"] == "disk_full"
    daemon.config.write_text("")  # what the daemon runs with counts
    expect(daemon, "disk", "failed", f"min_free_space, {100 << 20} MiB")

    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in daemon.log)
    expect(daemon, "disk", "ok", "MiB free")


@needs_namespaces
def test_a_read_only_disk(stopped):
    stopped.state.mkdir()
    script = 'mount -t tmpfs -o ro,size=1G disk "$0" && eval "$REMEDY" && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", script, stopped.state]
    remedy = expect(stopped, "disk", "failed", "read-only", wrapper=wrapper)

    expect(stopped, "disk", "ok", "1024 MiB free", wrapper=wrapper, env={"REMEDY": remedy})


@needs_namespaces
def test_a_slow_clock_source(daemon, tmp_path):
    wrapper = over(tmp_path, CLOCKS)
    expect(daemon, "clock", "warning", "cannot be read", wrapper=wrapper)
    (tmp_path / "current_clocksource").write_text("hpet\n")
    (tmp_path / "available_clocksource").write_text("hpet acpi_pm \n")
    expect(daemon, "clock", "warning", "does not offer", wrapper=wrapper)
    (tmp_path / "available_clocksource").write_text("hpet tsc acpi_pm \n")
    remedy = expect(daemon, "clock", "warning", "is hpet", wrapper=wrapper)

    apply(remedy, daemon.env, wrapper)
    expect(daemon, "clock", "ok", "is tsc", wrapper=wrapper)


def test_agents_of_an_older_version_are_told_of_once(daemon, start_agent):
    ranks = [start_agent(daemon, rank=rank) for rank in range(2)]
    for rank in ranks:
        rank.run("npuprof.describe('agent_version', '0.0.9')")
    wait_until(lambda: str(daemon.get("/agents")).count("0.0.9") == 2)

    pids = [rank.pid for rank in ranks]
    assert f"kill {pids[0]} " in expect(daemon, "agent_version", "warning", "is 0.0.9", *pids)


def test_an_older_worker_is_restarted_through_its_server(daemon, start_agent, tmp_path):
    (tmp_path / "vllm").write_text("import subprocess, sys; subprocess.call(sys.argv[2:])")
    server = start_agent(daemon, wrapper=[sys.executable, tmp_path / "vllm", "serve"])
    server.run("npuprof.describe('agent_version', '0.0.9')")
    wait_until(lambda: "0.0.9" in str(daemon.get("/agents")))

    remedy = expect(daemon, "agent_version", "warning", "is 0.0.9", server.pid)
    assert f"kill {server.pid} " in remedy


def test_a_hook_that_the_engine_lacks(daemon, agent, tmp_path):
    for name in ("__init__", "engine/__init__", "engine/arg_utils"):
        (tmp_path / f"vllm/{name}.py").parent.mkdir(exist_ok=True)
        (tmp_path / f"vllm/{name}.py").write_text("__version__ = '99.0.0'")
    agent.run(f"""
        sys.path.insert(0, {str(tmp_path)!r})
        import npuprof.engines.vllm, vllm.engine.arg_utils
        npuprof.engines.vllm.register()
    """)
    wait_until(lambda: "warning.hook" in str(daemon.get("/agents")))

    findings = examine(daemon, agent.pid, check="hooks")
    assert {each["status"] for each in findings} == {"warning"}
    assert any("vllm 99.0.0): the hook on vllm.engine.arg_utils" in f["message"] for f in findings)
