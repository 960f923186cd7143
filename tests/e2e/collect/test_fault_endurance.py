"""Long lives and random ones: nothing grows, and the receipt is always exact."""

import random
from collections import Counter

import pytest

from faults import (
    EVENTS_PER_STEP,
    assert_no_growth,
    assert_sound,
    at_rest,
    footprint,
    frozen,
    measured,
    size,
    timed,
)
from harness import assert_balanced, wait_until


def test_the_last_window_is_as_good_as_the_first(start_daemon, start_generator):
    daemon = start_daemon(config="keep_sessions = 5")
    model = start_generator(daemon)
    wait_until(lambda: daemon.get("/devices")["devices"], "the devices")

    def cycle():
        daemon.start()
        model.do("await", 1)
        model.do("burst", 20)
        events = assert_balanced(daemon.stop())
        assert events["produced"] == events["stored"] == 20 * EVENTS_PER_STEP
        model.do("await", 0)

    for _ in range(20):
        cycle()
    before, agent_before = at_rest(daemon), footprint(model.pid)
    measured("a cycle", [timed(cycle)[1] for _ in range(size(1000, 150))])

    assert_no_growth(daemon.process.pid, before)
    assert_no_growth(model.pid, agent_before)


def test_256_agents_come_and_go(start_daemon, start_generator):
    daemon = start_daemon(dcmi="none")

    def wave(count):
        models = [start_generator(daemon, f"model-{n % 8}", ring_kib=64) for n in range(count)]
        daemon.wait_for_agents(count)
        started, start_s = timed(daemon.start)
        assert started["agents"] == count
        for model in models:
            model.do("await", 1)
            model.do("burst", 50)
        summary, stop_s = timed(daemon.stop)
        measured(f"start and stop with {count} agents", [start_s, stop_s])
        stored = {each["pid"]: each["stored"] for each in summary["receipt"]["processes"]}
        assert stored == {model.pid: 50 * EVENTS_PER_STEP for model in models}
        for model in models:
            model.close()
        daemon.wait_for_agents(0)

    wave(256)
    before = at_rest(daemon)
    for _ in range(size(5, 1)):
        wave(256)
    assert_no_growth(daemon.process.pid, before)


class World:
    """Takes random steps, and keeps its own account of what the open session is owed."""

    def __init__(self, daemon, start_generator, seed):
        self.daemon, self.start_generator, self.chance = (
            daemon,
            start_generator,
            random.Random(seed),
        )
        self.models, self.owed = [], None

    def settle(self):
        self.daemon.wait_for_agents(len(self.models))
        for model in self.models:
            model.do("await", int(self.owed is not None))

    def record(self, model, command, number):
        before = model.counts["events"]
        events = model.do(command, number)["events"] - before
        if self.owed is None:
            assert events == 0
        else:
            self.owed[model.pid] += events

    def toggle_window(self, _):
        if self.owed is None:
            self.daemon.start()
            self.owed = Counter()
            return
        self.daemon.stop()
        produced = Counter()
        for each in assert_sound(self.daemon)["receipt"]["processes"]:
            assert each["produced"] == each["stored"] + each["dropped"]
            assert set(each["dropped_by_cause"]) <= {"ring_full"}
            produced[each["pid"]] += each["produced"]
        assert +produced == +self.owed
        self.owed = None

    def connect(self, _):
        self.models.append(self.start_generator(self.daemon, self.chance.choice("ab"), ring_kib=64))

    def burst(self, model):
        self.record(model, "burst", self.chance.choice([1, 30, 3000]))

    def burst_unheard(self, model):
        with frozen(self.daemon.process.pid):
            self.burst(model)

    def churn_threads(self, model):
        self.record(model, "churn_threads", self.chance.randrange(1, 50))

    def burst_and_die(self, model):
        self.burst(model)
        model.kill()
        self.models.remove(model)

    def reconnect(self, model):
        model.do("close")
        self.daemon.wait_for_agents(len(self.models) - 1)
        model.do("open")

    def kill_daemon(self, _):
        self.daemon.kill()
        for model in self.models:
            model.do("await", 0)
        self.daemon.launch()
        if self.owed is not None:
            for each in assert_sound(self.daemon)["receipt"]["processes"]:
                assert each["produced"] <= self.owed[each["pid"]]
        self.owed = None

    def step(self):
        weights = {
            self.toggle_window: 4,
            self.connect: 3,
            self.burst: 8,
            self.burst_unheard: 3,
            self.churn_threads: 2,
            self.burst_and_die: 2,
            self.reconnect: 2,
            self.kill_daemon: 0.5,
        }
        (action,) = self.chance.choices(list(weights), list(weights.values()))
        if self.models:
            action(self.chance.choice(self.models))
        else:
            self.connect(None)
        self.settle()


@pytest.mark.parametrize("seed", range(size(20, 3)))
def test_any_interleaving_keeps_the_receipt_exact(start_daemon, start_generator, seed):
    world = World(start_daemon(dcmi="none"), start_generator, seed)
    for _ in range(150):
        world.step()
    if world.owed is not None:
        world.toggle_window(None)


def test_a_window_cuts_a_running_load_cleanly(start_daemon, start_generator):
    daemon = start_daemon(dcmi="none")
    model = start_generator(daemon)
    model.do("serve", 1)
    for _ in range(size(200, 30)):
        before = model.do("report")["events"]
        daemon.start()
        events = assert_balanced(daemon.stop())
        model.do("await", 0)
        assert events["dropped"] == 0
        assert events["produced"] <= model.do("report")["events"] - before + 2 * EVENTS_PER_STEP
        assert daemon.sql("SELECT count(*) FROM requests WHERE outcome = 'partial'")[0][0] <= 2
