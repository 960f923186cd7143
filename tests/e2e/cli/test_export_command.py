"""npuprof export: which sessions it finds, where their files go, and what a failure leaves."""

import csv
import gzip
import itertools
import json
import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from fleets import preload

TABLES = ["request", "batch", "kvcache", "request_summary", "batch_summary", "service_summary"]
FILES = {"trace_view.json", *(f"{table}.csv" for table in TABLES)}
OVERVIEW = "overview_trace_view.json"


@pytest.fixture
def place(captures, tmp_path):
    """Copies a capture to a path below the test's folder."""

    def copy(name, path):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(captures[name].path, tmp_path / path)
        return tmp_path / path

    return copy


def names(folder):
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


def everything(folder):
    """Changes if a file is written again, even with the same bytes."""
    return {path: path.stat().st_ino for path in folder.rglob("*")}


def skipped(result):
    return [session["skipped"] for session in result["sessions"]]


@pytest.mark.parametrize("given", ["engine/run/session.db", "engine/run", "engine/", "."])
def test_a_file_its_folder_or_a_parent(npuprof, captures, place, tmp_path, given):
    folder = place("alpha", "engine/run/session.db").parent
    text = npuprof("export", "-i", given, cwd=tmp_path, umask=0o027).stdout

    assert names(folder) == FILES | {"session.db"}
    assert all(word in text for word in ["TTFT", "TPOT", "Throughput", "40 finished", *FILES])
    assert (folder / "request.csv").stat().st_mode & 0o777 == 0o640
    with (folder / "request.csv").open() as table:
        assert len(list(csv.DictReader(table))) == captures["alpha"].client["completed"]


def test_the_daemons_session_gives_the_files_that_it_serves(cli, daemon, example_engine, tmp_path):
    cli("run", "--", example_engine, "--requests", "5", "--step-us", "100")
    cli("export", "latest", cwd=tmp_path)
    cli("export", f"--input_path={daemon.state}", "--output_path", tmp_path / "new/folder")

    for name in FILES:
        served = daemon.download(name)
        assert (tmp_path / name).read_bytes() == served
        assert (tmp_path / "new/folder" / name).read_bytes() == served


@pytest.mark.parametrize("output", [None, "out"])
def test_several_sessions_get_a_folder_each_and_an_overview(npuprof, place, tmp_path, output):
    place("alpha", "in/node/a/session.db")
    place("beta", "in/b.db")
    place("idle", "in/renamed")
    place("idle", "in/.still-copying")
    (tmp_path / "in/notes.db").write_text("not a session")
    with closing(sqlite3.connect(tmp_path / "in/foreign.db")) as db:
        db.execute("CREATE TABLE session (id)")
    (tmp_path / "in/loop").symlink_to(".")
    os.mkfifo(tmp_path / "in/pipe")
    result = npuprof.json("export", "-i", "in", *(["-o", output] if output else []), cwd=tmp_path)
    top = tmp_path / (output or "in")

    assert len(result["sessions"]) == 3
    for folder in "node/a", "b", "renamed.export":
        assert names(top / folder) - {"session.db"} == FILES
    events = json.loads((top / OVERVIEW).read_text())["traceEvents"]
    processes = " ".join(e["args"]["name"] for e in events if e["name"] == "process_name")
    assert "alpha" in processes
    assert "beta" in processes


def test_one_session_of_two_instances_has_an_overview_too(npuprof, captures, tmp_path):
    npuprof("export", "-i", captures["both"].path, "-o", tmp_path)

    assert names(tmp_path) == FILES | {OVERVIEW}


def test_new_captures_are_picked_up_and_finished_ones_skipped(npuprof, place, tmp_path):
    def export(*options):
        return npuprof.json("export", "-i", tmp_path, *options)

    place("alpha", "a/session.db")
    assert skipped(export()) == [False]
    before = everything(tmp_path)
    assert "-f writes it again" in npuprof("export", "-i", tmp_path).stdout
    assert everything(tmp_path) == before

    place("beta", "b/session.db")
    assert skipped(export()) == [True, False]
    assert export()["overview"]["skipped"]
    (tmp_path / "a/batch.csv").unlink()
    assert skipped(export()) == [False, True]
    place("idle", "b/session.db")
    assert skipped(export()) == [True, False]
    for force in ["-f"], ["--force_reparse"], ["-f", "True"]:
        assert skipped(export(*force)) == [False, False]
    assert skipped(export("--force_reparse", "False")) == [True, True]
    assert skipped(export("--layers", "requests")) == [False, False]


@pytest.mark.parametrize("name", ["trace_view.json", "request.csv", "service_summary.csv"])
@pytest.mark.parametrize("was_exported_to", [False, True])
def test_only_f_replaces_a_file_that_is_not_ours(
    npuprof, captures, tmp_path, name, was_exported_to
):
    if was_exported_to:
        npuprof("export", "-i", captures["beta"].path, "-o", tmp_path)
    (tmp_path / name).write_text("the vendor's, or edited")
    before = everything(tmp_path)
    words = ["export", "-i", captures["alpha"].path, "-o", tmp_path]

    assert f"{tmp_path / name} exists" in npuprof(*words, status=1).stderr
    assert everything(tmp_path) == before
    npuprof(*words, "-f")
    assert "vendor's, or edited" not in (tmp_path / name).read_text()


def test_a_file_with_the_same_bytes_is_not_in_the_way(npuprof, captures, tmp_path):
    npuprof("export", "-i", captures["alpha"].path, "-o", tmp_path / "first")
    shutil.copy(tmp_path / "first/batch.csv", tmp_path)

    npuprof("export", "-i", captures["alpha"].path, "-o", tmp_path)
    assert names(tmp_path) == FILES | {"first"}


def test_no_file_of_the_last_session_stays_among_the_next_ones(npuprof, captures, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/kernel_details.csv").write_text("Name,Start Time(us),Duration(us)\nmm,1,2\n")
    npuprof("import", tmp_path / "in", "-o", tmp_path / "operators.db")
    out = tmp_path / "out"
    for options in [], ["--gzip"]:
        npuprof("export", tmp_path / "operators.db", "-o", out, *options)
    assert {"op_statistic.csv", "trace_view.json", "trace_view.json.gz"} <= names(out)
    (out / "operator_names.csv").write_text("edited")

    npuprof("export", captures["alpha"].path, "-o", out)
    assert names(out) == FILES | {"operator_names.csv"}


def test_an_empty_table_is_written_and_explained(npuprof, captures, tmp_path):
    text = npuprof("export", "-i", captures["idle"].path, "-o", tmp_path).stdout

    assert names(tmp_path) == FILES
    for table in TABLES:
        line = next(line for line in text.splitlines() if line.startswith(f"{table}.csv"))
        assert "no engine was connected" in line


def test_the_trace_is_cut_and_compressed(npuprof, captures, place, tmp_path):
    def trace(folder, *options):
        npuprof("export", "-i", captures["both"].path, "-o", tmp_path / folder, *options)
        (path,) = (tmp_path / folder).glob("trace_view.*")
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    whole = trace("whole")
    assert trace("gzip", "--gzip") == whole
    assert b'"forward"' in whole
    assert b'"forward"' not in trace("layers", "--layers", "requests,batches")
    assert b'"forward"' not in trace("late", "--from", "1h")
    assert b"alpha" not in trace("beta", "--instance", "beta")

    place("alpha", "in/a.db")
    place("beta", "in/b.db")
    npuprof("export", "-i", tmp_path / "in", "--instance", "beta")
    assert names(tmp_path / "in") == {"a.db", "b.db", "b"}
    assert npuprof("export", "-i", tmp_path / "in", "--instance", "gamma", status=1).stderr


def test_wrong_usage(npuprof, captures, tmp_path):
    assert "-i PATH" in npuprof("export", status=2).stderr
    npuprof("export", "-i", captures["alpha"].path, "-o", tmp_path, "--from=2", "--to=1", status=2)
    assert everything(tmp_path) == {}


def test_a_missing_path_and_a_folder_without_sessions(npuprof, tmp_path):
    missing = npuprof("export", "-i", tmp_path / "absent", "-o", tmp_path / "out", status=1)
    empty = npuprof("export", "-i", tmp_path, "-o", tmp_path / "out", status=1)

    assert "absent: No such file or directory" in missing.stderr
    assert f"no session in or below {tmp_path}" in empty.stderr
    assert everything(tmp_path) == {}


@pytest.mark.parametrize("kept", [0, 50, 4096, 50_000, -4096, -1000, -1])
def test_a_truncated_file_leaves_nothing(npuprof, place, tmp_path, kept):
    path = place("alpha", "session.db")
    path.write_bytes(path.read_bytes()[:kept])
    result = npuprof("export", "-i", tmp_path, "-o", tmp_path / "out/deep", status=1)

    assert str(path) in result.stderr
    assert re.search("cut short|not an npuprof session", result.stderr)
    assert list(everything(tmp_path)) == [path]


def test_a_damaged_session_does_not_cost_the_others(npuprof, place, tmp_path):
    os.truncate(place("alpha", "a.db"), 20_000)
    place("beta", "b.db")
    damaged, good = npuprof.json("export", "-i", tmp_path, status=1)["sessions"]

    assert damaged["error"]["code"] == "damaged_session"
    assert good["summary"]["requests"]["finished"] == 40
    assert names(tmp_path) == {"a.db", "b.db", "b"}


def test_a_write_that_fails_keeps_the_earlier_files(npuprof, captures, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    npuprof("export", "-i", captures["alpha"].path, "-o", tmp_path)
    before = everything(tmp_path)
    # The trace alone fits, so that it is finished when a table fails.
    words = ["export", "-i", captures["beta"].path, "--layers", "marks", "-o"]

    for folder in tmp_path, tmp_path / "new/folder":
        assert ".csv: File too large" in npuprof(*words, folder, status=1, preexec_fn=limit).stderr
    assert "Not a directory" in npuprof(*words, tmp_path / "batch.csv", status=1).stderr
    assert everything(tmp_path) == before


INTERRUPTER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>

#define REAL(function) ((int (*)())dlsym(RTLD_NEXT, #function))

static int then_interrupt(int result)
{
    static int calls;

    if (++calls == atoi(getenv("INTERRUPT_AT")))
        raise(SIGTERM);
    return result;
}

int mkdir(char *path, int mode) { return then_interrupt(REAL(mkdir)(path, mode)); }
int mkostemp64(char *path, int flags) { return then_interrupt(REAL(mkostemp64)(path, flags)); }
int rename(char *from, char *to) { return then_interrupt(REAL(rename)(from, to)); }
"""


def test_an_interrupt_at_any_step_leaves_all_the_files_or_none(npuprof, captures, tmp_path):
    shim = preload(INTERRUPTER, tmp_path / "interrupter.so")
    left = []
    for step in itertools.count(1):
        (folder := tmp_path / str(step)).mkdir()
        words = npuprof.words("export", "-i", captures["alpha"].path, "-o", folder / "new/out")
        env = npuprof.env | shim | {"INTERRUPT_AT": str(step)}
        status = subprocess.run(words, env=env, capture_output=True, check=False).returncode
        left.append({path.relative_to(folder) for path in everything(folder)})
        if status != -signal.SIGTERM:
            break

    assert status == 0 and {path.name for path in left[-1]} > FILES
    nothing = left.count(set())
    assert left == [set()] * nothing + [left[-1]] * (step - nothing)
    assert nothing >= 2 + len(FILES) and step - nothing > len(FILES)


def test_progress_is_for_terminals_only(npuprof, captures, tmp_path):
    words = ["export", "-f", "-i", captures["alpha"].path, "-o", tmp_path]

    assert "\rWriting batch.csv" in npuprof.on_terminal(*words)
    assert npuprof(*words).stderr == ""
