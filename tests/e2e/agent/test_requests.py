"""Real engines are untidy. Each story here is scripted, in milliseconds from the window's start."""

import random

import pytest

from harness import assert_balanced

PRELUDE = """
from npuprof import *
origin = now()
def at(ms): return origin + int(ms * 1e6)
"""
FIGURES = "SELECT outcome, finish_reason, output_tokens, ttft_ms, tpot_ms, e2e_ms FROM requests"


@pytest.fixture
def play(daemon, agent):
    def run(code):
        daemon.start()
        agent.run(PRELUDE)
        agent.run(code)
        summary = daemon.stop()
        assert assert_balanced(summary)["dropped"] == 0
        return summary

    return run


def test_events_may_come_in_any_order(daemon, play):
    play("""
        import itertools
        events = [
            lambda id: request_arrived(id, 7, time_ns=at(0)),
            lambda id: request_scheduled(id, time_ns=at(2)),
            lambda id: request_tokens(id, 1, time_ns=at(5)),
            lambda id: request_tokens(id, 2, time_ns=at(11)),
            lambda id: request_finished(id, "stop", time_ns=at(12)),
        ]
        for number, order in enumerate(itertools.permutations(events)):
            for event in order:
                event(str(number))
    """)
    assert daemon.sql(FIGURES) == [("finished", "stop", 3, 5.0, 3.0, 12.0)] * 120


def test_an_id_can_be_used_again_and_again(daemon, play):
    play("""
        for turn in range(1, 4):
            request_scheduled("r", time_ns=at(100 * turn + 1))
            request_arrived("r", turn, time_ns=at(100 * turn))  # learnt late
            request_tokens("r", turn, time_ns=at(100 * turn + turn))
            request_finished("r", "stop", time_ns=at(100 * turn + 10))
        request_tokens("r", 1, time_ns=at(105))  # a straggler of the first
    """)
    assert daemon.sql("SELECT input_tokens, output_tokens, ttft_ms FROM requests") == [
        (1, 2, 1.0),
        (2, 2, 2.0),
        (3, 3, 3.0),
    ]


def test_one_id_passed_between_two_processes_stays_in_order(daemon, agent, start_agent):
    core = start_agent(daemon)
    daemon.wait_for_agents(2)
    daemon.start()
    for turn in range(1, 201):
        core.run(f"npuprof.request_arrived('r', {turn})")
        agent.run(f"npuprof.request_tokens('r', {turn})")
        core.run("npuprof.request_finished('r', 'stop')")
    daemon.stop()

    assert daemon.sql("SELECT input_tokens, output_tokens FROM requests") == [
        (turn, turn) for turn in range(1, 201)
    ]


def test_the_count_may_follow_the_finish(daemon, play):
    play("""
        request_arrived("r", 1, time_ns=at(0))
        request_finished("r", time_ns=at(10))
        request_tokens("r", 40, time_ns=at(11))
        request_arrived("s", 1, time_ns=at(0))
        request_finished("s", time_ns=at(10))
    """)
    assert daemon.sql(FIGURES) == [
        ("finished", None, 40, None, None, 10.0),
        ("finished", None, None, None, None, 10.0),
    ]


def test_a_token_told_after_the_finish_came_no_later_than_it(daemon, play):
    play("""
        request_arrived("r", 1, time_ns=at(0))
        request_tokens("r", 1, time_ns=at(4))
        request_finished("r", "stop", time_ns=at(10))
        request_tokens("r", 1, time_ns=at(13))
    """)
    assert daemon.sql(FIGURES) == [("finished", "stop", 2, 4.0, 6.0, 10.0)]


@pytest.mark.parametrize("front_is_first", [True, False])
def test_tokens_past_a_stop_string_do_not_count(daemon, play, front_is_first):
    summary = play(f"""
        request_arrived("r", 1, time_ns=at(0))
        for ms in (2, 4, 6, 50):
            request_tokens("r", 1, time_ns=at(ms))
        ends = [
            lambda: request_finished("r", "stop", output_tokens=3, time_ns=at(51)),
            lambda: request_tokens("r", 1, time_ns=at(52)),
            lambda: request_finished("r", "abort", time_ns=at(53)),
        ]
        for end in ends if {front_is_first} else ends[1:] + ends[:1]:
            end()
    """)
    assert daemon.sql(FIGURES) == [("finished", "stop", 3, 2.0, 2.0, 51.0)]
    assert (summary["itl_ms"]["count"], summary["itl_ms"]["max"]) == (2, 2.0)


def test_requests_cut_by_the_window_keep_what_is_known(daemon, play):
    play("""
        request_tokens("running", 1, time_ns=at(1))
        request_finished("running", "stop", time_ns=at(2))
        request_arrived("early", 1, time_ns=at(-60000))
        request_tokens("early", 1, time_ns=at(0))
        request_finished("early", "stop", time_ns=at(1))
        request_arrived("late", 1, time_ns=at(1))
        request_tokens("late", 2, time_ns=at(4))
    """)
    assert daemon.sql(FIGURES) == [
        ("partial", "stop", 1, None, None, None),
        ("partial", "stop", 1, 60000.0, None, None),
        ("partial", None, 2, 3.0, None, None),
    ]


def test_a_process_that_joins_late_cannot_tell_the_first_token(daemon, agent, start_agent):
    daemon.start()
    agent.run("npuprof.request_arrived('r', 1)")
    core = start_agent(daemon)
    core.wait_until_recording()
    core.run("npuprof.request_tokens('r', 1); npuprof.request_finished('r', 'stop')")
    daemon.stop()

    assert daemon.sql("SELECT outcome, ttft_ms FROM requests") == [("partial", None)]


def test_long_ids_stay_distinct(daemon, play):
    play("""
        for end in "ab":
            request_arrived("昇" * 1000 + end, 1)
            request_tokens("昇" * 1000 + end, 1)
            request_finished("昇" * 1000 + end, "stop")
    """)
    ids = daemon.sql("SELECT DISTINCT id FROM requests WHERE output_tokens = 1")
    assert [id[:70] for (id,) in ids] == ["昇" * 70] * 2


@pytest.mark.parametrize("stages", [1, 3])
def test_every_member_of_every_batch_comes_back(daemon, play, stages):
    """Runs of like steps are stored as one row, so this compares with the steps themselves."""
    rng, lengths, batches = random.Random(stages), {}, []
    for step in range(600):
        members = []
        for id in (f"r{n}" for n in range(step % stages, 12, stages) if rng.random() < 0.95):
            is_prefill = rng.random() < 0.03
            tokens = rng.randint(1, 9) if is_prefill or rng.random() < 0.03 else 1
            lengths[id] = lengths.get(id, 0) + tokens - (rng.random() < 0.01 and id in lengths)
            members.append((id, tokens, None if id == "r0" else lengths[id], is_prefill))
        batches.append(members)
    play(f"""
        in_flight = []
        for members in {batches}:
            in_flight.append(batch_begin(members))
            if len(in_flight) > 1:
                batch_end(in_flight.pop(0))
    """)

    expected = [
        (number, id, tokens, length, "prefill" if is_prefill else "decode")
        for number, members in enumerate(batches, 1)
        for id, tokens, length, is_prefill in sorted(members)
    ]
    assert expected == daemon.sql(
        "SELECT batch_id, request_id, tokens, sequence_length, phase FROM batch_requests"
        " ORDER BY 1, 2"
    )
    assert daemon.sql("SELECT id FROM batches WHERE end_ns IS NULL") == [(600,)]
    assert daemon.sql("SELECT count(*) FROM batch_runs")[0][0] < len(expected) / 3
