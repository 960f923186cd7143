"""Which batch each rank's step is tied to. Times are made up, in milliseconds."""

import pytest

from harness import ROOT, wait_until

TOOLS = """
    at = lambda ms: ORIGIN + ms * 1_000_000

    def batch(start, end, number=None, **options):
        members = [("r", 1, None, False)]
        handle = npuprof.batch_begin(members, time_ns=at(start), engine_step=number, **options)
        if end:
            npuprof.batch_end(handle, time_ns=at(end))

    def step(start, end, number=None, **options):
        npuprof.step_record(at(start), end and at(end), engine_step=number, **options)
"""
# The start of each step's batch, in the order of the steps.
TIES = """SELECT (b.start_ns + o.time_ns - {}) / 1000000 FROM monotonic_origin o, rank_step_rows s
          JOIN processes p ON p.id = process LEFT JOIN batch_rows b ON b.id = batch
          WHERE rank = {} ORDER BY host_start_ns"""


@pytest.fixture
def play(daemon, start_agent):
    """Takes the code of each rank's process, and gives the ties of each."""

    def run(*scripts):
        agents = [start_agent(daemon, rank=n, instance_id="one") for n in range(len(scripts))]
        daemon.wait_for_agents(len(agents))
        daemon.start()
        origin = agents[0].run("result = npuprof.now()")
        for agent, script in zip(agents, scripts):
            agent.wait_until_recording()
            agent.run(TOOLS.replace("ORIGIN", str(origin)))
            agent.run(script)
        daemon.stop()
        ties = (daemon.sql(TIES.format(origin, rank)) for rank in range(len(agents)))
        return [[start for (start,) in rows] for rows in ties]

    return run


def test_numbers_hold_where_batches_overlap_and_events_are_missing(play):
    """Batch 40 began before the window, 43 was dropped, and so was the second stage's step 42."""
    scheduler = "for n in 41, 42, 44, 45: batch(n - 40, 100 + n, n)"
    first = "for n in range(40, 46): step(n - 30, n - 29, n)"
    second = "for n in 40, 41, 43, 44, 45: step(n + 30, n + 31, n)"
    assert play(scheduler, first, second)[1:] == [[None, 1, 2, None, 4, 5], [None, 1, None, 4, 5]]


def test_without_numbers_a_step_takes_the_oldest_batch_that_it_has_not_run(play):
    scheduler = "batch(0, 22), batch(1, 42), batch(23, 62), batch(100, 120), batch(130, None)"
    spans = "for t in -5, 2, 10, 30, 70, 101: npuprof.span_record('forward', at(t), at(t + 4))"
    hung = "step(2, 6), step(10, 14), step(30, 34), step(131, None)"
    assert play(scheduler, spans, hung)[1:] == [[None, 0, 1, 23, None, 100], [0, 1, 23, 130]]


def test_after_a_drop_time_alone_ties_only_what_is_certain(play):
    rank = "step(6, 2), step(10, 14), step(30, 34), step(101, 105)"  # the first is invalid
    scheduler = "batch(0, 22), batch(1, 42), batch(23, 62), batch(100, 120)"
    assert play(scheduler, rank)[1] == [None, None, 100]


def test_data_parallel_ranks_keep_to_their_own_scheduler(play):
    scripts = [
        "npuprof.describe('dp_rank', 0), batch(0, 20, 1)",
        "npuprof.describe('dp_rank', 1), batch(1, 20, 1)",
        "npuprof.describe('dp_rank', 0), step(2, 9, 1), step(10, 19, is_dummy=True)",
        "npuprof.describe('dp_rank', 1), step(2, 9, 1)",
        "step(2, 9, 1)",  # which of the two it works for cannot be told
    ]
    assert play(*scripts)[2:] == [[0, None], [1], [None]]


def test_a_batch_has_what_its_ranks_ran(daemon, play):
    first = """
        step(1, None, 1), step(1, 5, is_graph=True, padded_tokens=8)
        step(11, 15, 2, is_graph=True, padded_tokens=4), step(21, 25, 3)
    """
    second = "step(6, 9, 1, is_graph=True), step(16, 19, 2, is_graph=False, padded_tokens=3)"
    play("batch(0, 10, 1), batch(10, 20, 2), batch(20, 30, 3)", first, second)
    assert daemon.sql("SELECT is_graph, padded_tokens FROM batches ORDER BY id") == [
        (1, 8),
        (0, 4),
        (None, None),
    ]


def test_spans_are_no_steps_of_a_rank_that_reports_its_own(play):
    rank = "npuprof.span_record('forward', at(1), at(5)), step(2, 6), npuprof.span_begin('forward')"
    assert play("batch(0, 10)", rank)[1] == [0]


def test_a_step_that_is_reported_late_gets_the_batch_that_its_span_had(daemon, agent):
    daemon.start()
    agent.wait_until_recording()
    agent.run(TOOLS.replace("ORIGIN", str(agent.run("result = npuprof.now()"))))
    agent.run("batch(0, 10), npuprof.span_record('forward', at(2), at(5))")
    wait_until(lambda: daemon.sql("SELECT batch_id FROM rank_steps") == [(1,)])
    agent.run("step(1, 6, is_graph=True)")
    daemon.stop()

    assert daemon.sql("SELECT batch_id, is_graph FROM rank_steps") == [(1, 1)]


def test_format_1_has_steps_from_its_spans_whatever_the_query(daemon):
    def ask(sql):
        return daemon.cli(
            "sql", "--csv", ROOT / "tests/sessions/format-1.db", sql
        ).stdout.splitlines()[1:]

    lags = """SELECT count(*), min(host_start_ns - start_ns), max(host_end_ns - start_ns)
              FROM batches b JOIN rank_steps ON batch_id = b.id"""
    assert ask(lags) == ["20,1000000,9000000"]
    assert ask("SELECT batch_id FROM rank_steps ORDER BY host_start_ns DESC LIMIT 2") == [
        "20",
        "19",
    ]
