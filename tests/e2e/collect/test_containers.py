"""Engines under another user, in namespaces of their own, with two mounts and one variable."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from containers import PYTHON, cgroup, container, first_process, needs_namespaces, two_mounts
from harness import assert_balanced, wait_until

pytestmark = needs_namespaces

ID = "0123456789abcdef" * 4
POD_UID = "1544eb37-e4f7-49eb-8cc4-3d01c41be77b"
SERVE = """
    with npuprof.span("forward"):
        npuprof.request_arrived("r", {tokens})
        npuprof.request_tokens("r", 1)
        npuprof.request_finished("r", "stop")
"""
THREAD = """
    def work(started, must_end):
        with npuprof.span("work"):
            pass
        started.set()
        must_end.wait()

    started, must_end = threading.Event(), threading.Event()
    thread = threading.Thread(target=work, args=(started, must_end))
    thread.start()
    started.wait()
    result = thread.native_id
"""
KUBELET = f"""
    hostname qwen-0
    echo '# Kubernetes-managed hosts file{{network}}.' >etc/hosts
    account=var/run/secrets/kubernetes.io/serviceaccount
    mkdir -p $account && printf serving >$account/namespace
    log=tmp/pods/{POD_UID}/containers/vllm && mkdir -p $log && touch $log/1 dev/termination-log
    mount --bind $log/1 dev/termination-log
"""


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(config="agent_timeout = 10s\n")


@pytest.fixture
def start_engine(start_agent, tmp_path_factory):
    def start(daemon, variables=(), options=None, **how):
        before = daemon.get("/status")["agents"]
        wrapper = container(tmp_path_factory.mktemp("image") / "root", two_mounts(daemon), **how)
        # The harness adds its own Python, which the image does not have.
        wrapper += ["env", "-i", "PYTHONPATH=/opt/npuprof", *variables]
        wrapper += ["sh", "-c", f'exec {PYTHON} "$@"']
        engine = start_agent(daemon, wrapper=wrapper, **(options or {}))
        engine.pid = first_process(engine.process)
        daemon.wait_for_agents(before + 1)
        return engine

    return start


def serve(engine, tokens=7):
    engine.wait_until_recording()
    engine.run(SERVE.format(tokens=tokens))


def host_tids(pid):
    """By the container's ids."""
    lines = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    pairs = (re.search(r"^NSpid:\t(\d+).*\t(\d+)$", text, re.MULTILINE) for text in lines)
    return {int(pair[2]): int(pair[1]) for pair in pairs}


def test_an_engine_is_profiled_and_carries_on_across_a_restart(daemon, start_engine):
    engine = start_engine(daemon)
    assert engine.run("result = os.getpid(), os.getuid()") == [1, 1234]

    for tokens, stop in ((7, daemon.terminate), (8, daemon.kill), (9, None)):
        daemon.wait_for_agents(1)
        (agent,) = daemon.get("/agents")["agents"]
        assert (agent["pid"], agent["uid"]) == (engine.pid, 1234)
        daemon.start()
        serve(engine, tokens)
        summary = daemon.stop()

        assert summary["requests"]["input_tokens"] == tokens
        assert assert_balanced(summary)["dropped"] == 0
        (process,) = summary["receipt"]["processes"]
        assert (process["pid"], process["container"]) == (engine.pid, f"pidns-{engine.pid}")
        if stop:
            stop()
            engine.run(SERVE.format(tokens=100))  # with no daemon
            daemon.launch()


def test_threads_have_the_hosts_ids(daemon, start_engine):
    engine = start_engine(daemon)
    daemon.start()
    serve(engine)
    inner_tid = engine.run(THREAD)
    summary = daemon.stop()

    tid = host_tids(engine.pid)[inner_tid]
    assert tid not in (inner_tid, engine.pid)
    assert daemon.sql("SELECT name, pid, tid FROM spans ORDER BY name") == [
        ("forward", engine.pid, engine.pid),
        ("work", engine.pid, tid),
    ]
    assert summary["receipt"]["warnings"] == []


def test_a_snapshot_knows_a_container_that_is_gone(start_daemon, start_engine):
    daemon = start_daemon(config="recorder = 5m\ntriggers = device\n")
    engine = start_engine(daemon)
    serve(engine)
    inner_tid = engine.run(THREAD)
    engine.close()
    daemon.wait_for_agents(0)
    wait_until(lambda: not Path(f"/proc/{engine.pid}/task/{engine.pid}/fd/0").exists())
    wait_until(lambda: len(host_tids(engine.pid)) <= 1)
    receipt = daemon.post("/snapshot")["receipt"]

    assert receipt["processes"][0]["container"] == f"pidns-{engine.pid}"
    assert daemon.sql("SELECT tid FROM spans ORDER BY name") == [(engine.pid,), (inner_tid,)]
    assert any("keep their container's thread ids" in each for each in receipt["warnings"])


def test_devices_have_the_hosts_ids(start_daemon, start_engine, tmp_path):
    script = tmp_path / "npus"
    script.write_text("")
    daemon = start_daemon(env={"NPUPROF_SIM_FILE": str(script)})
    told = start_engine(daemon, setup="mknod dev/davinci0 c 1 5; mknod dev/davinci1 c 1 7")
    silent = start_engine(daemon)

    told.run("""
        from npuprof.engines import process
        process.describe({"device": process.physical_device(1)})
    """)
    (tmp_path / "next").write_text(f"process={silent.pid}@3")
    (tmp_path / "next").rename(script)

    expected = {told.pid: 7, silent.pid: 3}
    wait_until(lambda: {a["pid"]: a["device"] for a in daemon.get("/agents")["agents"]} == expected)


@pytest.mark.parametrize(
    ("network", "variables", "pod"),
    [
        ("", [], "qwen-0"),
        (" (host network)", [], None),
        (" (host network)", ["POD_NAME=told"], "told"),
    ],
)
def test_the_container_and_pod_are_recorded(
    daemon, start_engine, tmp_path, network, variables, pod
):
    path = f"kubepods-pod{POD_UID.replace('-', '_')}.slice/cri-containerd-{ID}.scope"
    with cgroup(tmp_path / "cgroups", path) as folder, contextlib.ExitStack() as stack:
        variables = ["KUBERNETES_SERVICE_HOST=unused", *variables]
        engine = start_engine(
            daemon, variables, cgroup=folder, setup=KUBELET.format(network=network)
        )
        stack.callback(engine.close)
        assert ID not in engine.run("result = open('/proc/self/cgroup').read()")
        engine.run("npuprof.describe('container.id', 'another'); npuprof.describe('pod.uid', '')")
        daemon.start()
        serve(engine)
        (process,) = daemon.stop()["receipt"]["processes"]
        (agent,) = daemon.get("/agents")["agents"]
        table = daemon.cli("agents").stdout

    for each in (process, agent):
        assert (each["container"], each["pod_namespace"], each["pod"]) == (ID, "serving", pod)
    assert f" {ID[:12]} " in table
    facts = dict(daemon.sql("SELECT key, value FROM process_facts"))
    assert facts == agent["facts"]
    assert facts.items() >= {
        ("container.runtime", "containerd"),
        ("container.name", "vllm"),
        ("container.pid", "1"),
        ("pod.uid", POD_UID),
    }


def test_a_process_on_the_host_has_no_container(daemon, agent):
    the_tests_own = re.findall("[0-9a-f]{64}", Path("/proc/self/cgroup").read_text())

    assert daemon.get("/agents")["agents"][0]["container"] in (the_tests_own or [None])


def test_namesakes_in_two_containers_are_two_instances(daemon, start_engine, tmp_path):
    with contextlib.ExitStack() as stack:
        engines = []
        for digit in "ab":
            folder = stack.enter_context(cgroup(tmp_path / digit, f"docker-{digit * 64}.scope"))
            engines.append(start_engine(daemon, cgroup=folder))
            stack.callback(engines[-1].close)
        first, second = engines

        daemon.start()
        for engine in engines:
            engine.wait_until_recording()
            assert engine.run("result = os.getpid()") == 1
        first.run("npuprof.request_arrived('r', 10)")
        second.run("npuprof.request_arrived('r', 20)")
        for engine in engines:
            engine.run("npuprof.request_tokens('r', 1); npuprof.request_finished('r', 'stop')")
        daemon.stop()
        rows = daemon.sql("SELECT instance, input_tokens FROM requests ORDER BY 2")
        assert [tokens for _, tokens in rows] == [10, 20]
        assert {name for name, _ in rows} == {"model", "model#2"}

        for engine in engines:  # each may have a window of its own, which holds only itself
            assert engine.run("result = npuprof.window_open()[0]") == 200
        for engine in engines:
            summary = engine.run("result = npuprof.window_close()[1]")
            assert [each["pid"] for each in summary["receipt"]["processes"]] == [engine.pid]


def test_one_instance_id_joins_two_containers(daemon, start_engine):
    engines = [start_engine(daemon, options={"instance_id": "shared"}) for _ in range(2)]
    daemon.start()
    for engine in engines:
        serve(engine)

    assert [each["instance"] for each in daemon.stop()["receipt"]["processes"]] == ["model"] * 2


def test_sglang_on_the_loopbacks_of_two_containers_has_two_ids(daemon):
    code = (
        "from npuprof.engines.sglang.identity import id_from_address as id\n"
        "print(id('tcp://127.0.0.1:30234'), id('tcp://192.0.2.1:30234'))"
    )
    here, again, elsewhere = (
        subprocess.check_output([*wrapper, sys.executable, "-c", code], env=daemon.env).split()
        for wrapper in ([], [], ["unshare", "--net"])
    )

    assert here == again
    assert (here[0] == elsewhere[0], here[1] == elsewhere[1]) == (False, True)
