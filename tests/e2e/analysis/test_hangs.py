"""A step that never ends names its rank: in a triggered session, and in one of several nodes."""

import pytest

import fleets
from fleets import MS, S
from harness import wait_until
from injections import alter

fleet = fleets.fleet

STEP = 20 * MS
RECORDER = "recorder = 1m\nstack_hz = 0"  # real stacks would fall into the made-up step
HUNG = 31  # the step that never ends

# `fate` is how far the rank came in that step.
RANK = """
for n in range(1, {hung} + 1):
    at = {start} + (n - 1) * {step}
    times = dict(host_end_ns=at + 9 * {ms}, host_launched_ns=at + 8 * {ms},
                 device_start_ns=at + {ms}, device_end_ns=at + 19 * {ms})
    if n == {hung} and {fate!r} == "not_entered":
        break
    if n == {hung}:
        known = dict(in_step=[], launched=["host_launched_ns"], left=list(times),
                     on_device=["host_end_ns", "device_start_ns"])[{fate!r}]
        times = {{name: times[name] for name in known}}
    npuprof.step_record(at + {ms}, engine_step=n, **times)
"""
SCHEDULER = """
for n in range(1, {hung} + 2):  # the last is scheduled ahead, and waits too
    at = {start} + (n - 1) * {step}
    batch = npuprof.batch_begin([({request!r}, 1, n, n == 1)], time_ns=at, engine_step=n)
    if n < {hung}:
        npuprof.batch_end(batch, time_ns=at + {step})
npuprof.request_arrived({request!r}, 1, time_ns={start})  # last, since it arms the trigger
"""


def play(agent, script, start, **more):
    agent.wait_until_recording()
    agent.run(script.format(start=start, hung=HUNG, step=STEP, ms=MS, **more))


def suspects(finding):
    return [(it["rank"], it["state"]) for it in finding["evidence"]["ranks"] if it["suspect"]]


@pytest.fixture
def hang(start_daemon, start_agent):
    """Takes each rank's fate and facts. It all happened ten seconds ago."""

    def run(*ranks, replicas=(None,), change=""):
        daemon = start_daemon(dcmi="none", config=f"{RECORDER}\ntriggers = none")
        schedulers = [start_agent(daemon, role="scheduler") for _ in replicas]
        start = schedulers[0].run("result = npuprof.now()") - 10 * S
        for rank, (fate, facts) in enumerate(ranks):
            agent = start_agent(daemon, role="worker", rank=rank)
            for key, value in {"device": rank + 4, **facts}.items():
                agent.run(f"npuprof.describe({key!r}, '{value}')")
            play(agent, RANK, start, fate=fate)
        for agent, replica in zip(schedulers, replicas):
            if replica is not None:
                agent.run(f"npuprof.describe('dp_rank', '{replica}')")
            play(agent, SCHEDULER, start, request=f"r{replica}")
        daemon.post("/snapshot")
        alter(daemon, change)
        findings = daemon.get("/sessions/latest/findings")["findings"]
        return next(it for it in findings if it["rule"] == "engine_stall")

    return run


@pytest.mark.parametrize(
    ("peers", "odd", "words"),
    [
        ("launched", "not_entered", "rank 1 (NPU 5), which never entered the step"),
        ("on_device", "in_step", "rank 1 (NPU 5), which never left the step"),
        ("left", "on_device", "which the device never finished"),
    ],
)
def test_the_rank_that_came_least_far_is_named(hang, peers, odd, words):
    finding = hang((peers, {}), (odd, {}), (peers, {}))

    assert suspects(finding) == [(1, odd)]
    assert finding["evidence"].items() >= {"rank": 1, "device": 5}.items()
    assert words in finding["title"] and "rank 0 and rank 2 only waited" in finding["title"]


@pytest.mark.parametrize("peer", ["launched", "on_device"])
def test_ranks_that_stand_alike_are_not_blamed(hang, peer):
    finding = hang(("launched", {}), (peer, {}))
    assert suspects(finding) == [] and finding["evidence"]["rank"] is None


def test_a_later_stage_waits_for_an_earlier_one(hang):
    stages = [(fate, {"pp_rank": n}) for n, fate in enumerate(["left", "in_step", "in_step"])]
    assert suspects(hang(*stages)) == [(1, "in_step")]


@pytest.mark.parametrize("fates", [["launched"] * 3 + ["in_step"], ["in_step", "not_entered"]])
def test_the_cause_may_be_in_another_replica(hang, fates):
    ranks = ((fate, {"dp_rank": 2 * n // len(fates)}) for n, fate in enumerate(fates))
    assert suspects(hang(*ranks, replicas=(0, 1))) == [(len(fates) - 1, fates[-1])]


@pytest.mark.parametrize(
    ("who", "after_s", "suspect"), [("rank = 0", 1, (0, "gone")), ("true", 4, (1, "in_step"))]
)
def test_a_rank_that_went_away_is_the_cause_unless_the_hang_came_first(hang, who, after_s, suspect):
    hung = "(SELECT max(start_ns) FROM batch_rows)"
    change = f"UPDATE processes SET left_ns = {hung} + {after_s * S} WHERE {who}"
    change += "; UPDATE processes SET joined_ns = -1e12"
    assert suspects(hang(("launched", {}), ("in_step", {}), change=change)) == [suspect]


def test_the_stall_trigger_saves_a_session_that_names_the_rank(start_daemon, start_agent):
    daemon = start_daemon(dcmi="none", config=f"{RECORDER}\ntriggers = stall\ntrigger_delay = 0")
    scheduler = start_agent(daemon, role="scheduler")
    start = scheduler.run("result = npuprof.now()") - 10 * S
    for rank, fate in enumerate(["not_entered", "launched"]):
        play(start_agent(daemon, role="worker", rank=rank), RANK, start, fate=fate)
    play(scheduler, SCHEDULER, start, request="r")
    wait_until(lambda: [it["state"] for it in daemon.get("/sessions")["sessions"]] == ["complete"])

    [finding, *_] = daemon.get("/sessions/latest/findings")["findings"]
    assert finding["rule"] == "engine_stall" and suspects(finding) == [(0, "not_entered")]


def test_a_merged_session_names_the_node(fleet):
    nodes = fleet.add("a", wall_s=-2), fleet.add("b", wall_s=4)
    agents = [
        nodes[rank // 2]
        .engine(
            role="worker" if rank else "scheduler+worker",
            rank=rank,
            facts={"world_size": "4", "device": str(rank % 2)},
            instance_id=f"launched on {rank // 2}",
        )
        .engine.agent
        for rank in range(4)
    ]
    start = fleet.start()
    play(agents[0], SCHEDULER, start, request="r")
    for rank, agent in enumerate(agents):
        play(agent, RANK, start, fate="in_step" if rank == 3 else "launched")
    wait_until(lambda: agents[0].run("result = npuprof.now()") > start + HUNG * STEP + 5.2 * S)

    [finding, *_] = fleet.finish()["findings"]
    assert finding["evidence"].items() >= {"rank": 3, "node": "b", "device": 1}.items()
    assert "rank 3 on b (NPU 1), which never left the step" in finding["title"]
