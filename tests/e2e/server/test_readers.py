"""Answers are computed once, large ones take turns, and work ends when its client has gone."""

import contextlib
import http.client
import json
import os
import select
import shutil
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from faults import assert_whole, frozen
from harness import ROOT, wait_until

ID = "20200101-000000-000abcd-trigger"  # so that it can expire
KEEP = "keep_for = 0\n"
REQUESTS_A_SECOND = 200


def make_session(tmp_path_factory, seconds):
    path = tmp_path_factory.mktemp("session") / "session.db"
    script = ROOT / "tests/bench/long_session.py"
    subprocess.run(
        [sys.executable, script, path, str(seconds)],
        env={"PYTHONPATH": ROOT / "tests/e2e/helpers"},
        check=True,
    )
    return path


@pytest.fixture(scope="module")
def medium(tmp_path_factory):
    """Past the 1 MiB from which answers are kept."""
    return make_session(tmp_path_factory, 15)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Past the 16 MiB from which analyses take turns."""
    return make_session(tmp_path_factory, 180)


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(dcmi="none", config=KEEP)


def install(daemon, source):
    return Path(shutil.copyfile(source, daemon.state / f"sessions/{ID}.db"))


def ask(daemon, product="summary", **parameters):
    return daemon.get(f"/sessions/{ID}/{product}", **parameters)


def mark(kept):
    """Changes a kept answer, so that a reply shows whether it was computed again."""
    entry = json.loads(kept.read_text())
    entry["answer"]["marked"] = True
    kept.write_text(json.dumps(entry))


def execute(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize("product", ["summary", "findings"])
def test_an_answer_is_computed_once_and_outlasts_a_restart(daemon, medium, product):
    path = install(daemon, medium)
    computed = daemon.download(product, ID)
    assert daemon.download(product, ID) == computed
    mark(path.with_suffix(f".{product}"))
    daemon.terminate()
    assert ask(daemon.launch(), product)["marked"]
    assert path.read_bytes() == medium.read_bytes()


def test_a_summary_leaves_the_findings_that_it_made(daemon, medium):
    kept = install(daemon, medium).with_suffix(".findings")
    findings = ask(daemon, "findings")
    kept.unlink()
    ask(daemon, max_findings=0)
    assert not kept.exists()
    ask(daemon, max_findings=1)
    mark(kept)
    assert ask(daemon, "findings") == findings | {"marked": True}


def test_other_parameters_get_their_own_answer(daemon, medium):
    path = install(daemon, medium)
    ask(daemon)
    mark(path.with_suffix(".summary"))
    replies = [ask(daemon, ttft_limit=limit) for limit in ("1ms", "1h", "1ms")]
    assert replies[0] == replies[2] != replies[1]
    assert ask(daemon, max_findings=0)["findings"] is None
    assert ask(daemon)["marked"]


def test_another_build_computes_again(daemon, medium, tmp_path):
    path = install(daemon, medium)
    ask(daemon)
    mark(path.with_suffix(".summary"))
    daemon.terminate()
    (tmp_path / "bin").mkdir()
    shutil.copy2(daemon.prefix / "bin/npuprofd", tmp_path / "bin")
    daemon.prefix = tmp_path
    assert "marked" not in ask(daemon.launch())


@pytest.mark.parametrize("how", ["in place", "in a log", "renamed over", "copied over"])
def test_a_changed_session_is_computed_again(daemon, medium, how):
    path, change = install(daemon, medium), "UPDATE request_rows SET outcome = 'aborted'"
    other = Path(shutil.copyfile(medium, daemon.state / "other.db"))
    execute(other, change)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        if how == "in a log":
            db.executescript("PRAGMA journal_mode = WAL; SELECT * FROM session")
        before = path.stat()
        assert ask(daemon)["requests"]["finished"] > 0
        if how.startswith("in "):
            db.execute(change)
        else:
            (os.rename if how == "renamed over" else shutil.copyfile)(other, path)
        if how != "in a log":
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert ask(daemon)["requests"]["finished"] == 0


@pytest.mark.parametrize("left", [0, 1000, -1])
def test_a_kept_answer_that_was_cut_short_is_made_again(daemon, medium, left):
    kept = install(daemon, medium).with_suffix(".summary")
    summary, whole = ask(daemon), kept.read_bytes()
    kept.write_bytes(whole[:left])
    assert ask(daemon) == summary
    assert kept.read_bytes() == whole


@pytest.mark.parametrize("how", ["deleted", "removed by hand", "expired"])
def test_kept_answers_go_with_their_session(daemon, medium, how):
    path = install(daemon, medium)
    ask(daemon), ask(daemon, "findings"), ask(daemon, max_findings=0)
    assert len(list(path.parent.iterdir())) == 4
    if how == "deleted":
        daemon.ok("DELETE", f"/sessions/{ID}")
    elif how == "removed by hand":
        path.unlink()
        daemon.terminate()
        daemon.launch()
    else:  # the two files alone would fit
        newer = shutil.copyfile(medium, path.with_name("20200102-000000-000abcd-trigger.db"))
        daemon.terminate()
        daemon.config.write_text(f"{KEEP}keep_size = {2 * os.stat(newer).st_size + 1000}")
        daemon.launch()
    wait_until(lambda: not list(path.parent.glob(f"{ID}*")), "the files to go")


def test_the_command_keeps_answers_in_the_users_cache(daemon, medium, tmp_path):
    def show(*options, cache=tmp_path):
        env = {**daemon.env, "XDG_CACHE_HOME": str(cache)}
        return json.loads(daemon.cli("show", "--json", *options, path, env=env, check=True).stdout)

    (tmp_path / "archive").mkdir()
    path = Path(shutil.copy(medium, tmp_path / "archive"))
    path.chmod(0o444)
    summary = show()
    assert summary["requests"]["finished"] == 15 * REQUESTS_A_SECOND - 48 * 5
    assert show() == summary == show(cache=os.devnull)
    assert os.listdir(path.parent) == [path.name]

    (kept,) = (tmp_path / "npuprof").glob("*.summary")
    assert kept.parent.stat().st_mode & 0o777 == 0o700
    mark(kept)
    assert show()["marked"] and "marked" not in show("--ttft-limit", "1s")
    path.chmod(0o644)
    execute(path, "UPDATE session SET name = 'renamed'")
    assert show()["session"]["name"] == "renamed"


def bytes_read(daemon):
    """The measure of its work."""
    return int(Path(f"/proc/{daemon.process.pid}/io").read_text().split()[1])


def work_of(daemon, action):
    before = bytes_read(daemon)
    return action(), bytes_read(daemon) - before


def background_threads(daemon):
    def niceness(thread):
        with contextlib.suppress(ProcessLookupError):
            return os.getpriority(os.PRIO_PROCESS, int(thread))

    usual = niceness(daemon.process.pid)
    threads = os.listdir(f"/proc/{daemon.process.pid}/task")
    return sum(niceness(thread) not in (usual, None) for thread in threads)


@pytest.fixture
def send(daemon):
    """Sends requests that arrive together, and returns their connections."""
    with contextlib.ExitStack() as stack:

        def send_one(path, method):
            client = http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=60)
            stack.callback(client.close)
            client.request(method, path if path[0] == "/" else f"/sessions/{ID}/{path}")
            return client

        def send_all(paths, method="GET"):
            with frozen(daemon.process.pid):
                return [send_one(path, method) for path in paths]

        yield send_all


def summaries(count):
    return [f"summary?ttft_limit={1 + n}ms" for n in range(count)]


def test_readers_of_one_thing_share_a_computation_that_outlasts_the_first(daemon, large, send):
    install(daemon, large)
    expected, once = work_of(daemon, lambda: daemon.download("explain", ID))

    def read_together():
        first, other, *rest = send(["explain", "timeline", *["explain"] * 12])
        wait_until(lambda: bytes_read(daemon) > once * 1.2, "the work to begin")
        first.close()
        assert other.getresponse().read() != expected
        return {client.getresponse().read() for client in rest}

    replies, together = work_of(daemon, read_together)
    assert replies == {expected}
    assert together < 5 * once


def test_analyses_take_turns_and_hold_up_nothing_else(daemon, large, send, start_generator):
    install(daemon, large)
    model, kept = start_generator(daemon), ask(daemon)
    readers = send(summaries(200))
    wait_until(lambda: background_threads(daemon), "the work to begin")

    daemon.start()
    model.serve()
    assert ask(daemon) == kept
    assert len(daemon.get("/sessions")["sessions"]) == 2
    model.do("halt")
    assert_whole(daemon, daemon.stop(), model)
    assert daemon.get("/sessions/latest/findings")
    assert background_threads(daemon) <= 4  # one analysis, with its side tasks
    assert len(select.select([reader.sock for reader in readers], [], [], 0)[0]) < len(readers)

    daemon.terminate()
    replies = [json.load(reader.getresponse()) for reader in readers]
    assert {reply["error"]["code"] for reply in replies if "error" in reply} == {"shutting_down"}


def test_work_ends_when_its_clients_have_gone(daemon, large, send):
    path = install(daemon, large)
    expected, once = work_of(daemon, lambda: ask(daemon, ttft_limit="1ms"))
    path.with_suffix(".last-summary").unlink()

    def hang_up():
        readers = send(summaries(400))
        wait_until(lambda: background_threads(daemon), "the work to begin")
        with frozen(daemon.process.pid):
            for reader in readers:
                reader.close()
        wait_until(lambda: not background_threads(daemon), "the work to end")

    assert work_of(daemon, hang_up)[1] < 200 * once
    assert ask(daemon, ttft_limit="1ms") == expected  # and not half of an answer


def test_downloads_end_when_their_clients_have_gone(daemon, large, send):
    """Sixteen that stall take every thread, so the rest cannot learn of it from a failed write."""
    install(daemon, large)
    stalled = send(["trace_view.json"] * 16)
    for client in stalled:
        assert select.select([client.sock], [], [], 60)[0]
    waiting = send(["request.csv"] * 20)
    for client in waiting:
        client.sock.shutdown(socket.SHUT_WR)
    for client in waiting:
        with pytest.raises((http.client.HTTPException, ConnectionError)):
            client.getresponse().read()


def test_a_stop_takes_effect_though_its_client_has_gone(daemon, send):
    session = daemon.start()["session"]["id"]
    (client,) = send(["/stop_profile"], "POST")
    wait_until(lambda: daemon.get("/status")["state"] != "recording", "the stop to arrive")
    client.close()
    summary = daemon.stop()
    assert summary["already_stopped"]
    assert (summary["session"]["id"], summary["session"]["state"]) == (session, "complete")
