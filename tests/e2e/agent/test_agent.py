"""libnpuprof as a C or C++ program meets it: through the installed header and pkg-config."""

import json
import re
import signal
import subprocess
import textwrap

import pytest

from harness import assert_balanced, wait_until

PROLOGUE = """
#include <errno.h>
#include <npuprof.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static inline void *span(void *name)
{
    npuprof_span_begin(npuprof_intern((const char *)name));
    npuprof_span_end();
    return NULL;
}

static inline void join(void)
{
    if (npuprof_open(NULL) != 0)
        abort();
    while (!npuprof_enabled())
        usleep(1000);
}
"""


@pytest.fixture
def compile_main(prefix, tmp_path):
    def compile_(body, compiler=("cc", "-x", "c", "-std=gnu99"), functions=""):
        env = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"), "PATH": "/usr/bin:/bin"}
        flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "npuprof"], env=env)
        source = f"{PROLOGUE}{functions}int main(void)\n{{{textwrap.dedent(body)}\nreturn 0;\n}}\n"
        command = [*compiler, "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-pthread", "-"]
        command += ["-o", tmp_path / "program", f"-Wl,-rpath,{prefix}/lib", *flags.split()]
        subprocess.run(command, input=source.encode(), check=True)
        return tmp_path / "program"

    return compile_


@pytest.fixture
def record(daemon, compile_main):
    def run(body, status=0, env=None, **options):
        program = compile_main(body, **options)
        daemon.start()
        assert subprocess.run(program, env={**daemon.env, **(env or {})}).returncode == status
        summary = daemon.stop()
        assert_balanced(summary)
        return summary

    return run


def test_the_library_needs_libc_alone_and_exports_what_the_header_declares(prefix):
    library = prefix / "lib/libnpuprof.so"
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    header = (prefix / "include/npuprof.h").read_text().split("visibility pop")[0]

    assert set(re.findall(r"NEEDED.*\[lib(\w+)", dynamic)) <= {"c", "dl", "pthread"}
    declared = set(re.findall(r"^\w[\w ]* \*?(npuprof_\w+)[(;]", header, re.MULTILINE))
    assert set(re.findall(r" [TBD] (\w+)", symbols)) == declared


@pytest.mark.parametrize("compiler", [("cc", "-xc", "-std=gnu99"), ("c++", "-xc++", "-std=c++11")])
def test_the_whole_api(daemon, record, compiler):
    record(
        """
        struct npuprof_options options = NPUPROF_OPTIONS_INIT;
        options.instance = "llama", options.role = "worker", options.rank = 2;
        npuprof_open(&options);
        join();

        struct npuprof_batch batch = NPUPROF_BATCH_INIT;
        struct npuprof_member member = { "r1", 2, 9, 9, true };
        struct npuprof_attribute attributes[2] = {
            { npuprof_intern("n"), NPUPROF_INTEGER, { -4 } },
            { npuprof_intern("t"), NPUPROF_TEXT, { 0 } },
        };
        attributes[1].value.text = "a\\"b";
        batch.waiting = 4;
        npuprof_request_arrived("r1", 9);
        npuprof_request_scheduled("r1");
        npuprof_request_preempted("r1");
        npuprof_batch_end(npuprof_batch_begin(&batch, &member, 1), 0, NPUPROF_UNKNOWN);
        npuprof_request_tokens("r1", 2);
        npuprof_request_finished("r1", "length");
        npuprof_counter(npuprof_intern("depth"), 2.5);
        uint64_t now = npuprof_now();
        npuprof_span_record(npuprof_intern("own"), now - 1234, now, attributes, 2);
        npuprof_close();
        """,
        compiler=compiler,
    )
    assert daemon.sql(
        "SELECT id, instance, input_tokens, output_tokens, finish_reason, preemptions FROM requests"
    ) == [("r1", "llama", 9, 2, "length", 1)]
    assert daemon.sql("SELECT phase, tokens, waiting, running FROM batches") == [
        ("prefill", 9, 4, None)
    ]
    assert daemon.sql("SELECT value FROM samples WHERE metric = 'depth'") == [(2.5,)]
    [(ns, rank, attributes)] = daemon.sql("SELECT end_ns - start_ns, rank, attributes FROM spans")
    assert (ns, rank, json.loads(attributes)) == (1234, 2, {"n": -4, "t": 'a"b'})


def test_any_call_is_safe_at_any_time(daemon, record):
    summary = record("""
        for (int round = 0; round < 3; round++) {
            if (round == 1)
                join();
            errno = 42;
            npuprof_span_end();
            span((void *)"kept once");
            npuprof_request_arrived(NULL, 0);
            npuprof_request_tokens(NULL, 0);
            npuprof_request_record(NULL);
            npuprof_batch_end(npuprof_batch_begin(NULL, NULL, 3), 0, 0);
            npuprof_span_record(0, 2, 1, NULL, 0);
            npuprof_counter(99999, 0);
            npuprof_describe(NULL, NULL);
            npuprof_close();
            if (errno != 42)
                abort();
        }
    """)
    assert daemon.sql("SELECT name FROM spans") == [("kept once",)]
    [process] = summary["receipt"]["processes"]
    assert process["dropped_by_cause"] == {"invalid_argument": 5, "malformed": 1}


@pytest.mark.parametrize("clock", ["", "monotonic"])
def test_spans_nest_to_the_stated_depth(daemon, record, clock):
    summary = record(
        """
        join();
        for (int depth = 0; depth < 70; depth++)
            npuprof_span_begin(npuprof_intern("level"));
        usleep(20000);
        for (int depth = 0; depth < 70; depth++)
            npuprof_span_end();
        """,
        env={"NPUPROF_CLOCK": clock},
    )
    innermost_first = daemon.sql("SELECT start_ns, end_ns FROM spans")
    starts, ends = zip(*innermost_first)

    assert len(innermost_first) == 64
    assert [*starts[::-1], *ends] == sorted(starts + ends)
    assert ends[0] - starts[0] >= 20_000_000
    assert summary["receipt"]["processes"][0]["dropped_by_cause"] == {"too_deep": 6}


def test_threads_and_forked_children_keep_their_own_spans(daemon, record):
    record("""
        join();
        for (int i = 0; i < 3; i++) {
            pthread_t thread;
            pthread_create(&thread, NULL, span, (void *)"thread");
            pthread_join(thread, NULL);
        }
        npuprof_span_begin(npuprof_intern("parent"));
        if (fork() == 0) {
            while (!npuprof_enabled())
                usleep(1000);
            npuprof_span_end();
            span((void *)"child");
            _exit(0);
        }
        wait(NULL);
        npuprof_span_end();
    """)
    assert daemon.sql(
        "SELECT name, count(*), count(DISTINCT tid), max(pid = tid) FROM spans GROUP BY 1"
    ) == [("child", 1, 1, 1), ("parent", 1, 1, 1), ("thread", 3, 3, 0)]
    assert daemon.sql("SELECT count(DISTINCT pid) FROM spans") == [(2,)]


DEVICE = """
/* A record takes effect at the second advance(). Until then its event shows the stamp before. */
typedef volatile uint64_t times[NPUPROF_DEVICE_EVENTS];
static times queued, launched, stamps;
static __thread uint64_t latest;
static volatile int failure;

static int record(void *context, uint32_t event)
{
    latest = queued[event] = npuprof_now() + *(uint64_t *)context;
    return 0;
}

static int read_stamp(void *context, uint32_t event, uint64_t *stamp_ns)
{
    if (latest && queued[event] != launched[event])
        npuprof_counter(npuprof_intern("asked_at_once"), event);
    *stamp_ns = stamps[event];
    return context ? failure : -1;
}

static void advance(void)
{
    for (int i = 0; i < NPUPROF_DEVICE_EVENTS; i++) {
        stamps[i] = launched[i];
        launched[i] = queued[i];
    }
}

static void run_step(uint64_t number)
{
    struct npuprof_step step = NPUPROF_STEP_INIT;

    step.engine_step = number;
    npuprof_step_begin(&step);
    uint64_t start_ns = latest;
    usleep(2000);
    npuprof_step_launched(&step);
    npuprof_step_end(&step);
    npuprof_counter(npuprof_intern("truth"), (double)(latest - start_ns));
    advance();
}
"""
OPEN_DEVICE = """
    uint64_t boot_ns = 1000000000000;
    struct npuprof_device device = { sizeof(device), &boot_ns, record, read_stamp };
    join();
    npuprof_device_open(&device);
"""


def test_a_device_of_ones_own_times_its_steps(daemon, record):
    steps = "for (int n = 1; n <= 9; n++) run_step(n); advance(); npuprof_device_close();"
    record(OPEN_DEVICE + steps, functions=DEVICE)

    truth = daemon.sql("SELECT value FROM samples WHERE metric = 'truth' ORDER BY time_ns")
    times = daemon.sql(
        "SELECT device_end_ns - device_start_ns FROM rank_steps ORDER BY engine_step"
    )
    assert [ns for (ns,) in times] == pytest.approx([ns for (ns,) in truth], rel=0.01, abs=500_000)
    assert len(times) == 9
    assert daemon.sql("SELECT value FROM samples WHERE metric = 'asked_at_once'") == []


def test_a_device_that_fails_leaves_the_hosts_times_and_its_error(daemon, record):
    summary = record(OPEN_DEVICE + "failure = 507011; run_step(1); run_step(2);", functions=DEVICE)

    assert daemon.sql("SELECT count(host_end_ns), count(device_end_ns) FROM rank_steps") == [(2, 0)]
    assert "reading a device event failed with error 507011" in str(summary["receipt"]["warnings"])


def test_a_killed_process_leaves_its_events_and_shows_where_it_was(daemon, record):
    summary = record(
        """
        join();
        npuprof_span_begin(npuprof_intern("forward"));
        for (int i = 0; i < 1000; i++)
            span((void *)"done");
        raise(SIGKILL);
        """,
        status=-signal.SIGKILL,
    )
    assert summary["receipt"]["events"] == {"produced": 1000, "stored": 1000, "dropped": 0}
    assert daemon.sql("SELECT n.name FROM open_spans s JOIN names n ON n.id = s.name") == [
        ("forward",)
    ]


def test_an_agent_may_start_before_the_daemon_and_outlive_it(start_daemon, start_agent):
    daemon = start_daemon(launch=False)
    agent = start_agent(daemon)
    agent.run("early = npuprof.span('named before any daemon')")
    for _ in range(2):
        daemon.launch().start()
        agent.wait_until_recording()
        agent.run("with early: pass")
        daemon.stop()
        assert daemon.sql("SELECT name FROM spans") == [("named before any daemon",)]
        daemon.start()
        daemon.kill()
        wait_until(lambda: not agent.run("result = npuprof.enabled()"), "the agent to stop")
