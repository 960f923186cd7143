"""Events land at the right time, whatever the clocks around them do."""

import subprocess
import time

import pytest

from kernel_ranks import mspti_env
from npu_standin import Machine

SLACK_NS = 10_000
DAY_NS = 86_400 * 10**9

# Moves one process's wall clock by the seconds that a file holds.
WALL_CLOCK_SHIM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int r = syscall(SYS_clock_gettime, clock, now);
    long step = 0;

    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) {
        FILE *file = fopen(getenv("WALL_CLOCK_STEP"), "re");

        if (fscanf(file, "%ld", &step) == 1)
            now->tv_sec += step;
        fclose(file);
    }
    return r;
}

int gettimeofday(struct timeval *value, void *zone)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    *value = (struct timeval){ now.tv_sec, now.tv_nsec / 1000 };
    return 0;
}

time_t time(time_t *out)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return out ? *out = now.tv_sec : now.tv_sec;
}
"""


def record_events(agent, name):
    """One of each kind of time: in ticks, given, and stamped. Returns our clock around them."""
    before = time.monotonic_ns()
    agent.run(f"""
        with npuprof.span({name!r}):
            npuprof.counter({name!r}, 1)
        npuprof.span_record({name!r}, time.monotonic_ns())
        npuprof.request_arrived({name!r}, 1)
    """)
    return before, time.monotonic_ns()


def times_of(daemon, name):
    rows = daemon.sql(
        """SELECT start_ns FROM spans WHERE name = ?1
           UNION ALL SELECT end_ns FROM spans WHERE name = ?1
           UNION ALL SELECT time_ns FROM samples WHERE metric = ?1
           UNION ALL SELECT arrived_ns FROM requests WHERE id = ?1""",
        name,
    )
    assert len(rows) == 6
    return [time_ns for (time_ns,) in rows]


def record_reference(agent):
    """Returns the monotonic time of a span, which ties the session to this test's clock."""
    now = time.monotonic_ns()
    agent.run(f"npuprof.span_record('reference', {now}, {now})")
    return now


def assert_within(daemon, reference, name, bounds):
    [(in_session,)] = daemon.sql("SELECT start_ns FROM spans WHERE name = 'reference'")
    for time_ns in times_of(daemon, name):
        assert bounds[0] - SLACK_NS <= time_ns - in_session + reference <= bounds[1] + SLACK_NS


def movable_wall_clock(tmp_path):
    """The variables for a process, and the file that holds its step."""
    shim, step = tmp_path / "shim.so", tmp_path / "step"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim]
    subprocess.run(compiler, input=WALL_CLOCK_SHIM, text=True, check=True)
    step.write_text("0")
    return {"LD_PRELOAD": str(shim), "WALL_CLOCK_STEP": str(step)}, step


def test_a_step_of_the_wall_clock_moves_no_kernel(start_daemon, start_agent, tmp_path):
    """MSPTI's times are the wall clock's, and follow its step only some seconds later."""
    daemon = start_daemon(config="agent_timeout = 20s\n")
    machine, (env, step) = Machine(daemon.prefix, tmp_path), movable_wall_clock(tmp_path)
    worker = start_agent(daemon, env=env | mspti_env(machine, daemon.env))
    worker.run("import ctypes, torch; from torch_npu import standin; torch.npu.set_device(0)")
    launch = "standin.launch('MatMul', 10); torch.npu.synchronize()"

    daemon.start(level="kernel")
    worker.run(launch)
    (tmp_path / "next").write_text("86400")
    (tmp_path / "next").rename(step)
    worker.run(launch)
    worker.run("""
        library = ctypes.CDLL("libmspti.so")
        library.msptiActivityDisable(9), library.msptiActivityEnable(9)  # it reads the clocks anew
    """)
    worker.run(launch)
    daemon.stop()

    stored = daemon.sql("SELECT start_ns FROM operators ORDER BY 1")
    leads_ns = [ours - it.start_ns for (ours,), it in zip(stored, machine.tasks("kernel"))]
    assert [abs(lead_ns - leads_ns[0]) < 10**9 for lead_ns in leads_ns] == [True] * 3


@pytest.mark.parametrize("step_s", [86_400, -86_400])
def test_a_step_of_the_wall_clock_does_not_bend_a_session(
    start_daemon, start_agent, tmp_path, step_s
):
    env, step = movable_wall_clock(tmp_path)
    daemon = start_daemon(env={**env, "ASAN_OPTIONS": "verify_asan_link_order=0"})
    agent = start_agent(daemon)
    daemon.wait_for_agents(1)

    started = time.monotonic()
    daemon.start()
    reference = record_reference(agent)
    early = record_events(agent, "early")
    step.write_text(str(step_s))
    late = record_events(agent, "late")
    daemon.post("/mark", name="late")
    summary = daemon.stop()

    assert 0 < summary["session"]["duration_s"] < time.monotonic() - started
    assert_within(daemon, reference, "early", early)
    assert_within(daemon, reference, "late", late)
    for table in ("samples", "marks"):
        [extremes] = daemon.sql(f"SELECT min(time_ns), max(time_ns) FROM {table}")
        assert all(abs(time_ns - time.time_ns()) < DAY_NS / 2 for time_ns in extremes)

    # The step was real: the next session is dated by it.
    session = daemon.start()["session"]["id"]
    record_reference(agent)
    daemon.stop()
    [(dated,)] = daemon.sql("SELECT start_ns FROM spans", session=session)
    assert abs(dated - time.time_ns() - step_s * 10**9) < DAY_NS / 2


@pytest.mark.parametrize("clock", ["counter", "monotonic"])
@pytest.mark.parametrize("offset_s", [0, 86_400, -1])
def test_an_agent_with_its_own_monotonic_clock_lands_at_the_right_time(
    daemon, agent, start_agent, clock, offset_s
):
    wrapper = ["unshare", "--map-root-user", "--time", f"--monotonic={offset_s}"] * bool(offset_s)
    if subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("unshare cannot make a time namespace here")
    shifted = start_agent(daemon, wrapper=wrapper, env={"NPUPROF_CLOCK": clock})
    daemon.wait_for_agents(2)
    before, its_now = time.monotonic_ns(), shifted.run("result = time.monotonic_ns()")
    assert before <= its_now - offset_s * 10**9 <= time.monotonic_ns()

    daemon.start()
    reference = record_reference(agent)
    bounds = record_events(shifted, "shifted")
    daemon.stop()
    assert_within(daemon, reference, "shifted", bounds)
