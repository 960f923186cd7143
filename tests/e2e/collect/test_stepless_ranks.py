"""A rank that is connected and records no step, while its scheduler does, is a warning."""

import pytest

BATCHES = """
    for _ in range({}):
        npuprof.batch_end(npuprof.batch_begin([("a", 1, 1, False)]))
"""


@pytest.fixture
def start(daemon, start_agent):
    agents = []

    def start(role, rank=None, **facts):
        agents.append(start_agent(daemon, role=role, rank=rank, instance_id="one"))
        agents[-1].run(f"for fact in {facts!r}.items(): npuprof.describe(*fact)")
        daemon.wait_for_agents(len(agents))
        return agents[-1]

    return start


def warnings(daemon, about):
    return [text for text in daemon.stop()["receipt"]["warnings"] if about in text]


def test_only_the_ranks_that_should_have_stepped_are_named(daemon, start):
    scheduler = start("scheduler", dp_rank=0)
    works, hangs, idles, samples, _ = (start("worker", rank, dp_rank=0) for rank in range(5))
    start("worker", 5, dp_rank=1)  # its replica has no requests
    start("worker", 6, dp_rank=0, engine="mindie")
    daemon.start()
    scheduler.run(BATCHES.format(3))
    works.run("with npuprof.span('forward'): pass")
    hangs.run("npuprof.span_begin('forward')")
    idles.run("with npuprof.span('dummy_forward'): pass")
    samples.run("with npuprof.span('sample'): pass")
    start("worker", 7, dp_rank=0).wait_until_recording()

    [warning] = warnings(daemon, "no step")
    assert warning.startswith("model: ranks 3, 4 recorded no step while the scheduler ran")


@pytest.mark.parametrize(("batches", "expected"), [(2, 0), (3, 1)])
def test_batches_that_may_have_been_in_flight_prove_nothing(daemon, start, batches, expected):
    core = start("scheduler+worker", 0)
    daemon.start()
    core.run(BATCHES.format(batches))
    assert len(warnings(daemon, "model: rank 0 recorded no step")) == expected


def test_an_only_rank_without_the_plug_in_is_missed(daemon, start):
    start("scheduler", world_size=1, engine="vllm")
    daemon.start()
    assert len(warnings(daemon, "nothing was heard from 1 of 1 ranks (0)")) == 1
