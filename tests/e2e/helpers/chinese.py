"""English as the daemon writes it, and the Chinese that both the command and the page must give."""

import contextlib
import re
import shutil
import sqlite3

import pytest

import injections
from harness import ROOT, Daemon

ENGLISH_WORD = re.compile(r"(?<![\w/.'-])(the|of|and|is|was|in|for|to|no|with|it)(?![\w/=-])", re.I)
CASES = {
    # Values change places, and a plural's ending is left out.
    "The KV cache ran out, and 12 of 40 requests were preempted.": (
        "KV Cache 耗尽，40 个请求中有 12 个被抢占。"
    ),
    "Garbage collection paused the engine 1 time, for up to 250 ms in the scheduler on n7.": (
        "垃圾回收使引擎暂停了 1 次，最长 250 ms，发生在调度器（节点 n7）。"
    ),
    # Lists of phrases within a sentence.
    "The cause is in rank 1 on n7 (NPU 5), which never left the step; rank 0, rank 2 and 4 more "
    "only waited.": (
        "问题出在 rank 1（节点 n7）（NPU 5）：始终未完成该 step；"
        "rank 0、rank 2 和另外 4 个只是在等待。"
    ),
    "NPU 3 (simulated) on n7 ran at 1258 of its 1800 MHz for 3.5 s under load.": (
        "NPU 3（模拟）（节点 n7）在有负载时以 1258 MHz 运行了 3.5 s，额定频率为 1800 MHz。"
    ),
    "n7: the capture ended early: npuprofd was stopped or restarted; it covers only the first "
    "0.5 s": "n7：采集提前结束：npuprofd 被停止或重启；只覆盖前 0.5 s",
    "n7: run-2: the agents recorded no events; send requests while the window is open": (
        "n7：run-2：agent 没有记录到事件；请在窗口开启期间发送请求"
    ),
    # What is not known stays, sentence by sentence.
    "Raise --max-loras (now 4). Nobody wrote this, on purpose. Add replicas, or send less.": (
        "调大 --max-loras（当前为 4）。Nobody wrote this, on purpose. 增加副本，或降低请求量。"
    ),
    # Users' names stay, even where they are words of ours or look like a place for a value.
    "prefill (pid 7) gave no operators: it gave no cause": (
        "prefill（pid 7）没有给出算子数据：未给出原因"
    ),
    "the windows of nodes {2} and $& do not overlap": "节点 {2} 和 $& 的采集窗口没有重叠",
    "node a is missing: there is no session in or below .": "缺少节点 a：. 及其子目录中没有会话",
}


def session_with_warnings(folder, messages):
    """One of the last release, whose warnings were stored in English."""
    path = shutil.copy(ROOT / "tests/sessions/format-1.db", folder / "old.db")
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executemany("INSERT INTO warnings VALUES ('test', ?)", [[it] for it in messages])
    return path


@pytest.fixture(scope="session")
def troubled_sessions(prefix, example_engine, tmp_path_factory):
    """Their files, by cause. They ran in virtual time, so their findings are always the same."""
    folder, paths = tmp_path_factory.mktemp("troubled"), {}
    with contextlib.closing(Daemon(prefix, folder).launch()) as daemon:
        for cause in ("kv_preemption", "engine_stall", "npu_throttled"):
            path, _ = injections.serve(daemon, example_engine, injections.plan(cause, 1, seed=100))
            injections.alter(daemon, "DELETE FROM warnings")
            paths[cause] = shutil.copy(path, folder / f"{cause}.db")
    return paths
