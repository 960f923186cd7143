"""Real SGLang, held against what its clients saw and what its own replies say.

A start takes half a minute, so only the first three modes run unless SGLANG_MODES names others,
or is "all". SGLANG_RELEASE runs them on another release.
"""

import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import sglang_server
from harness import Daemon, assert_balanced, query, wait_until
from sglang_server import Server
from vllm_server import TIMES, assert_work_is_counted, words

pytestmark = pytest.mark.sglang

OLD, NEW = "0.5.9", "1.0.1"  # without the plug-in group, and with it
CHUNK, CACHE, SEATS, DRAFTS = 32, 640, 8, 4
COMMON = f"--chunked-prefill-size {CHUNK} --max-running-requests {SEATS} --context-length 512"
TIGHT = f"--max-total-tokens {CACHE} --schedule-conservativeness 0.01"
MIXED = "--enable-mixed-chunk"
SERIAL = "--disable-overlap-schedule"
NGRAM = f"--speculative-algorithm NGRAM --speculative-num-draft-tokens {DRAFTS}"
STANDALONE = (
    f"--speculative-algorithm STANDALONE --speculative-num-draft-tokens {DRAFTS} "
    f"--speculative-num-steps {DRAFTS - 1} --speculative-eagle-topk 1"
)


@dataclass
class Mode:
    release: str
    options: str
    ranks: list = field(default_factory=lambda: [(0, 0, 0)])  # rank, pp_rank, dp_rank
    fronts: int = 1

    def has(self, options):
        return options in self.options

    @property
    def speculates(self):
        return self.has("--speculative")


TWO_RANKS, TWO_STAGES = [(0, 0, 0), (1, 0, 0)], [(0, 0, 0), (1, 1, 0)]
TWO_REPLICAS = [(0, 0, 0), (0, 0, 1)]
MODES = {
    "old": Mode(OLD, f"{TIGHT} {MIXED}"),
    "new-tp": Mode(NEW, f"{TIGHT} --tp-size 2", TWO_RANKS),
    "new-drafts": Mode(NEW, NGRAM),
    "new": Mode(NEW, f"{TIGHT} {MIXED}"),
    "new-serial": Mode(NEW, f"{TIGHT} {SERIAL}"),
    "new-pp": Mode(NEW, "--pp-size 2", TWO_STAGES),
    "new-dp": Mode(NEW, "--dp-size 2", TWO_REPLICAS),
    "new-fronts": Mode(NEW, "--tokenizer-worker-num 2", fronts=2),
    "old-tp": Mode(OLD, f"{TIGHT} {SERIAL} --tp-size 2", TWO_RANKS),
    "old-drafts": Mode(OLD, STANDALONE),
    "old-pp": Mode(OLD, "--pp-size 2", TWO_STAGES),
    "old-dp": Mode(OLD, "--dp-size 2", TWO_REPLICAS),
}
CHOSEN = os.environ.get("SGLANG_MODES", "old new-tp new-drafts").split()
CHOSEN = list(MODES) if CHOSEN == ["all"] else CHOSEN


@dataclass
class Engine:
    mode: Mode
    release: str
    daemon: Daemon
    server: Server
    sessions: Path  # SGLANG_SERVICE_PROFILER_DIR

    def capture(self, jobs):
        """The jobs' generations, and the summary of a window around them."""
        self.daemon.start()
        generations = self.server.complete_all(jobs)
        return generations, self.stop()

    def stop(self):
        """A client can have its last token before the scheduler has finished that step."""
        self.settle()
        summary = self.daemon.stop()
        assert assert_balanced(summary)["dropped"] == 0
        assert not self.facts("warning.%")
        return summary

    def settle(self):
        """The schedulers answer this between steps, and overlap leaves one more step to end."""
        for _ in range(3):
            assert self.server.call("GET", "/get_server_info")[0] == 200

    def row(self, name, columns):
        (row,) = self.daemon.sql(f"SELECT {columns} FROM requests WHERE id = ?", name)
        return row

    def turns(self, name):
        sql = (
            "SELECT r.phase, r.tokens, sequence_length FROM batch_requests r "
            "JOIN batches b ON b.id = batch_id WHERE request_id = ? ORDER BY start_ns"
        )
        return self.daemon.sql(sql, name)

    def facts(self, pattern):
        sql = "SELECT key, value FROM process_facts WHERE key LIKE ?"
        return dict(self.daemon.sql(sql, pattern))

    @contextmanager
    def load(self):
        done = threading.Event()

        def keep_asking():
            while not done.is_set():
                self.server.complete(words(20), 10)

        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(keep_asking) for _ in range(3)]
            try:
                yield
            finally:
                done.set()
        for client in clients:
            client.result()


def launch(mode, prefix, folder, stack):
    release = os.environ.get("SGLANG_RELEASE", mode.release)
    sglang_server.require(release)
    daemon = stack.enter_context(closing(Daemon(prefix, folder).launch()))
    env = {**daemon.env, "SGLANG_SERVICE_PROFILER_DIR": str(folder / "sessions")}
    if len(mode.ranks) > 1:  # SGLang wants a list of cores for each rank
        is_one_list = release == OLD and not mode.has("--tp-size")
        env["SGLANG_CPU_OMP_THREADS_BIND"] = "0" if is_one_list else "0|0"
    options = f"{COMMON} {mode.options}".split()
    server = stack.enter_context(Server(env, folder / "sglang.log", release, options))
    return Engine(mode, release, daemon, server, folder / "sessions")


@pytest.fixture(scope="module")
def engines(prefix, tmp_path_factory):
    """Gives a mode's engine, and starts the next one meanwhile: a start keeps one core busy."""
    started, stacks = {}, {name: ExitStack() for name in CHOSEN}

    @contextmanager
    def use(name):
        with stacks[name]:
            for due in CHOSEN[CHOSEN.index(name) :][:2]:
                if due not in started:
                    folder = tmp_path_factory.mktemp(f"sglang-{due}")
                    started[due] = launch(MODES[due], prefix, folder, stacks[due])
            engine = started.pop(name)
            engine.server.wait_until_ready()
            engine.daemon.wait_for_agents(len(engine.mode.ranks) + engine.mode.fronts)
            yield engine

    yield use
    for stack in stacks.values():
        stack.close()


@pytest.fixture(scope="module", params=CHOSEN)
def running(request, engines):
    with engines(request.param) as engine:
        yield engine


@pytest.fixture
def engine(running):
    yield running
    running.daemon.request("POST", "/stop_profile")  # in case the test failed with it open


def varied_jobs(count):
    rng = random.Random(count)
    return [
        {"prompt": words(rng.randint(1, 100)), "max_tokens": rng.choice((1, 2, 7, 20))}
        for _ in range(count)
    ]


def test_counts_and_times_agree_with_the_client(engine):
    generations, summary = engine.capture(varied_jobs(24))

    inputs = [generation.meta["prompt_tokens"] for generation in generations]
    outputs = [generation.meta["completion_tokens"] for generation in generations]
    expected = {"finished": 24, "aborted": 0, "failed": 0, "partial": 0}
    expected.update(input_tokens=sum(inputs), output_tokens=sum(outputs))
    assert {name: summary["requests"][name] for name in expected} == expected
    assert summary["ttft_ms"]["count"] == 24
    if not engine.mode.speculates:  # the gaps come from the steps, not from the stated totals
        assert summary["itl_ms"]["count"] == sum(outputs) - 24
    for generation, *counts in zip(generations, inputs, outputs):
        columns = "input_tokens, output_tokens, finish_reason, " + TIMES
        *stored, shortest_ms, wait_ms, ttft_ms, e2e_ms = engine.row(generation.id, columns)
        assert stored == [*counts, "length"]
        assert 0 < shortest_ms < wait_ms
        assert wait_ms < ttft_ms <= (generation.first_token_s - generation.sent_s) * 1000
        assert ttft_ms <= e2e_ms <= (generation.done_s - generation.sent_s) * 1000


def test_batches_add_up(engine):
    generations, summary = engine.capture(varied_jobs(16))

    assert_work_is_counted(summary)
    for generation in generations:
        prompt, cached = generation.meta["prompt_tokens"], generation.meta["cached_tokens"]
        turns = engine.turns(generation.id)
        if generation.retractions:
            continue
        assert sum(n for phase, n, _ in turns if phase == "prefill") == prompt - cached
        if not engine.mode.speculates:
            assert [b[2] - a[2] for a, b in zip(turns, turns[1:])] == [t[1] for t in turns[1:]]
            assert turns[0][2] == cached + turns[0][1]
            # With overlap, a request can ride in one step more.
            decodes = sum(phase == "decode" for phase, _, _ in turns)
            assert decodes - generation.meta["completion_tokens"] in (-1, 0)

    sql = "SELECT max(prefill_tokens), count(*) - count(end_ns), min(running >= size) FROM batches"
    assert engine.daemon.sql(sql) == [(CHUNK, 0, 1)]
    sql = "SELECT max(engine_step) - min(engine_step) + 1 - count(*) FROM batches GROUP BY pid"
    assert set(engine.daemon.sql(sql)) == {(0,)}
    sql = "SELECT DISTINCT decode_tokens - decode_size FROM batches WHERE phase = 'mixed'"
    assert engine.daemon.sql(sql) == ([(0,)] if engine.mode.has(MIXED) else [])


def test_every_rank_is_there_with_a_forward_for_each_batch(engine):
    _, summary = engine.capture(varied_jobs(8))

    fact = "(SELECT CAST(value AS INTEGER) FROM process_facts WHERE process = p.id AND key = '{}')"
    place = f"rank, {fact.format('pp_rank')}, {fact.format('dp_rank')}"
    sql = f"SELECT {place}, pid, role FROM processes p WHERE role != 'front' ORDER BY 1, 2, 3"
    processes = engine.daemon.sql(sql)
    assert [process[:3] for process in processes] == engine.mode.ranks
    assert engine.facts("job_rank") == ({"job_rank": "1"} if (0, 0, 1) in engine.mode.ranks else {})
    assert len(summary["instances"]) == 1
    assert engine.daemon.sql("SELECT DISTINCT instance FROM requests") == [("tiny",)]

    batches = dict(engine.daemon.sql("SELECT pid, count(*) FROM batches GROUP BY 1"))
    forwards = "SELECT count(*) FROM spans WHERE name = 'forward' AND pid = ?"
    steps = """SELECT count(DISTINCT id) FROM rank_steps s JOIN batches b ON id = batch_id
               WHERE b.pid = ? AND s.pid = ?"""
    leaders = {dp_rank: pid for rank, _, dp_rank, pid, _ in processes if rank == 0}
    assert batches.keys() == set(leaders.values())
    for rank, _, dp_rank, pid, role in processes:
        assert role == ("worker" if rank else "scheduler+worker")
        assert engine.daemon.sql(forwards, pid) == [(batches[leaders[dp_rank]],)]
        assert engine.daemon.sql(steps, leaders[dp_rank], pid) == engine.daemon.sql(forwards, pid)

    sql = "SELECT json_extract(attributes, '$.request') FROM spans WHERE name = 'deliver'"
    delivered = set(engine.daemon.sql(sql)) & set(engine.daemon.sql("SELECT id FROM requests"))
    assert delivered or engine.mode.fronts > 1  # some releases load no plug-in there

    facts = engine.facts("%")
    assert (facts["engine"], facts["engine_version"]) == ("sglang", engine.release)
    assert facts["setting.chunked_prefill_size"] == str(CHUNK)
    assert facts["setting.context_length"] == "512"
    assert facts["setting.attention_backend"] == "torch_native"


def test_a_rank_that_falls_idle_gives_its_operators(engine):
    engine.daemon.start(level="operator", num_steps=20)  # or a busy host meets the 5 s limit
    engine.server.complete(words(5), 4)
    engine.stop()

    rows = json.loads(engine.daemon.cli("stop", "--wait", "--json").stdout)["operator_captures"]
    forwards = engine.daemon.sql(
        "SELECT pid, count(*) FROM spans WHERE name = 'forward' GROUP BY 1"
    )
    imported = [(row["pid"], row["steps"]) for row in rows if row["state"] == "imported"]
    assert sorted(imported) == forwards != []


def test_prefix_hits_and_cache_use(engine):
    prefix = words(50)
    for _ in engine.mode.ranks:  # each replica has a cache of its own
        engine.server.complete(f"{prefix} w3", 1)
    (generation,), _ = engine.capture([{"prompt": f"{prefix} w4 w5", "max_tokens": 3}])

    assert engine.row(generation.id, "input_tokens, cached_tokens") == (52, 50)
    assert engine.turns(generation.id)[0] == ("prefill", 2, 52)
    sql = "SELECT kv_usage * kv_blocks, kv_blocks, running, waiting FROM batches ORDER BY start_ns"
    capacity = CACHE if engine.mode.has(TIGHT) else 16384
    assert engine.daemon.sql(sql)[0] == (pytest.approx(52, abs=0.1), capacity, 1, 0)


def test_preemptions_equal_the_engines_own(engine):
    jobs = [{"prompt": words(10), "max_tokens": 130} for _ in range(SEATS)]
    generations, summary = engine.capture(jobs)

    expected = [(generation.retractions, 130) for generation in generations]
    assert [engine.row(g.id, "preemptions, output_tokens") for g in generations] == expected
    assert any(count for count, _ in expected) == engine.mode.has(TIGHT)
    holds = {hold for (hold,) in engine.daemon.sql("SELECT held_by FROM batches")}
    assert engine.mode.has(TIGHT) or "kv_blocks" not in holds
    if not engine.mode.speculates:
        assert summary["itl_ms"]["count"] == SEATS * 129


def test_drafts(engine):
    (generation,), summary = engine.capture([{"prompt": words(9), "max_tokens": 30}])

    sql = "SELECT sum(draft_tokens), sum(accepted_tokens), count(*) FROM batches WHERE decode_size"
    ((drafts, accepted, steps),) = engine.daemon.sql(sql)
    if not engine.mode.speculates:
        assert (drafts, accepted) == (None, None)
        return
    verified = generation.meta["spec_verify_ct"]
    assert steps - verified in (0, 1)
    assert (drafts, accepted) == (steps * (DRAFTS - 1), 29 - verified)
    assert summary["itl_ms"]["count"] == verified < 29
    assert engine.turns(generation.id)[:2] in (
        [("prefill", 9, 9), ("decode", DRAFTS, length)] for length in (9 + DRAFTS, None)
    )


def test_stop_strings_and_unchanged_text(engine):
    prompt = "w140 w585 w870 w824 w785 w67"
    untraced = engine.server.complete(prompt, 12).text
    stop = untraced.split()[5]
    jobs = [{"prompt": prompt, "max_tokens": 12, "stop": stops} for stops in ([], [stop])]
    (whole, stopped), _ = engine.capture(jobs)

    assert whole.text == untraced
    assert stopped.meta["completion_tokens"] < 12
    columns = "outcome, finish_reason, output_tokens"
    expected = ("finished", "stop", stopped.meta["completion_tokens"])
    assert engine.row(stopped.id, columns) == expected


def test_aborts_while_running_and_waiting(engine):
    """A call with more prompts than seats leaves some waiting."""
    names = [f"abort{random.getrandbits(32)}-{i:02}" for i in range(SEATS * 4)]
    body = {"rid": names, "text": [words(2) for _ in names], "stream": True}
    body["sampling_params"] = {"max_new_tokens": 500, "ignore_eos": True}
    engine.daemon.start()
    with engine.server._request("POST", "/generate", body) as response:
        stream, chunks = (json.loads(line[6:]) for line in response if b"meta_info" in line), []
        while len({chunk["meta_info"]["id"] for chunk in chunks}) < SEATS:
            chunks.append(next(stream))
        for number, chunk in enumerate(stream):
            if number % 50 == 0:  # again, since one can miss the requests that are being prefilled
                engine.server.call("POST", "/abort_request", {"abort_all": True})
            chunks.append(chunk)
    summary = engine.stop()

    ends = {chunk["meta_info"]["id"]: chunk["meta_info"] for chunk in chunks}
    reasons = {name: ends[name]["finish_reason"]["type"] for name in names}
    assert dict(engine.daemon.sql("SELECT id, finish_reason FROM requests")) == reasons
    assert summary["requests"]["aborted"] == list(reasons.values()).count("abort") > 0
    assert engine.daemon.sql("SELECT 1 FROM requests WHERE scheduled_ns IS NULL")
    assert engine.daemon.sql("SELECT max(waiting) > 0 FROM batches") == [(1,)]


def test_the_routers_room_names_the_request_for_a_merge(engine):
    body = {"text": words(4), "sampling_params": {"max_new_tokens": 2}}
    engine.daemon.start()
    for more in {"rid": "routed", "bootstrap_room": 2**63 - 1}, {"rid": "plain"}:
        assert engine.server.call("POST", "/generate", body | more)[0] == 200
    engine.stop()

    ids = dict(engine.daemon.sql("SELECT id, caller_id FROM requests"))
    assert ids == {"routed": "room-9223372036854775807", "plain": None}


@pytest.mark.parametrize("samples", [1, 2])
def test_a_refusal_by_the_scheduler_is_a_failure(engine, samples):
    engine.daemon.start()
    body = {"rid": "refused", "text": words(5), "return_logprob": True, "logprob_start_len": 99}
    body["sampling_params"] = {"n": samples}
    status, _ = engine.server.call("POST", "/generate", body)
    summary = engine.stop()

    assert status == 400
    assert (summary["requests"]["failed"], summary["requests"]["finished"]) == (1, 0)


def test_openai_calls_samples_and_health_probes(engine):
    engine.daemon.start()
    assert engine.server.call("GET", "/health_generate")[0] == 200
    chat = {"model": "tiny", "messages": [{"role": "user", "content": words(7)}], "max_tokens": 5}
    _, reply = engine.server.post("/v1/chat/completions", chat)
    engine.server.post("/v1/chat/completions", {**chat, "max_tokens": 3, "n": 2})
    engine.stop()

    assert engine.row(reply["id"], "input_tokens, output_tokens") == (7, 5)
    sql = "SELECT output_tokens, arrived_ns FROM requests WHERE id != ? ORDER BY 1"
    tokens, arrivals = zip(*engine.daemon.sql(sql, reply["id"]))
    assert tokens == (3, 3)
    assert len(set(arrivals)) == 1


@pytest.mark.parametrize("tokens", [2, 0])
def test_the_warm_up_before_samples_is_work_but_no_request(engine, tokens):
    engine.daemon.start()
    prompts = [words(11), words(13)]
    params = {"n": 3, "max_new_tokens": tokens, "ignore_eos": True}
    _, replies = engine.server.post("/generate", {"text": prompts, "sampling_params": params})
    engine.stop()

    metas = [reply["meta_info"] for reply in replies]
    assert len(metas) == 6
    assert sorted(engine.daemon.sql("SELECT id, outcome, input_tokens FROM requests")) == sorted(
        (meta["id"], "finished", meta["prompt_tokens"]) for meta in metas
    )
    assert engine.daemon.sql("SELECT sum(prefill_size) FROM batch_rows")[0][0] >= 6 + len(prompts)


def test_ten_windows_under_load(engine):
    with engine.load():
        for _ in range(10):
            engine.daemon.start()
            own = engine.server.complete(words(5), 4)
            summary = engine.stop()

            assert engine.row(own.id, "outcome, output_tokens") == ("finished", 4)
            sql = "SELECT DISTINCT input_tokens, output_tokens FROM requests WHERE outcome = ?"
            assert set(engine.daemon.sql(sql, "finished")) <= {(5, 4), (20, 10)}
            assert summary["requests"]["aborted"] == summary["requests"]["failed"] == 0


def test_the_engines_own_routes(engine):
    with engine.server._request("POST", "/start_profile", None, {"Authorization": ""}) as reply:
        assert reply.status == 401

    body = {"activities": ["CPU", "GPU"], "num_steps": None, "profile_by_stage": False}
    status, started = engine.server.post("/start_profile", {**body, "profile_prefix": "night"})
    assert status == 200
    assert "these fields of the body were ignored: activities" in started["warnings"]
    assert engine.server.post("/start_profile")[0] == 409
    generation = engine.server.complete(words(5), 4)
    engine.settle()
    status, text = engine.server.call("GET", "/stop_profile")

    summary = json.loads(text)
    assert (status, summary["session"]["name"]) == (200, "night")
    saved = Path(summary["saved_to"])
    assert saved.parents[1] == engine.sessions
    assert query(saved, "SELECT id, output_tokens FROM requests") == [(generation.id, 4)]


def test_steps_as_strings(engine):
    engine.capture([{"prompt": words(5), "max_tokens": 2} for _ in engine.mode.ranks])
    ((first,),) = engine.daemon.sql("SELECT max(engine_step) + 5 FROM batches")
    steps = {"start_step": str(first), "num_steps": "3"}
    assert engine.server.post("/start_profile", steps)[0] == 200
    with engine.load():
        wait_until(lambda: engine.daemon.get("/sessions/latest")["state"] == "complete")

    stored = engine.daemon.sql("SELECT engine_step FROM batches ORDER BY start_ns")
    if engine.mode.ranks == TWO_REPLICAS:  # the one that gets there first opens the window
        assert stored[0] == (first,)
    else:
        assert stored == [(first,), (first + 1,), (first + 2,)]
    status, reply = engine.server.post("/start_profile", {"num_steps": "many"})
    assert status == 400
    assert "num_steps" in reply["error"]["message"]


@pytest.mark.parametrize("ignore_eos", [True, False])
def test_the_planners_model_forms_the_same_batches(engine, ignore_eos):
    """More than the seats take at once, and more than a tight cache holds.

    Chance decides between which steps they arrive, and the model need not be exact for every order.
    """

    def plan():
        engine.capture(
            [
                {"prompt": words(50 + 6 * n), "max_tokens": 20 + n, "ignore_eos": ignore_eos}
                for n in range(12)
            ]
        )
        return engine.daemon.get("/sessions/latest/plan")

    if engine.mode.has("--pp-size"):
        assert "pipeline" in plan()["cannot_tell"]
    elif engine.mode.speculates:
        assert plan()["basis"]["scheduler"] == "SGLang's scheduler"
    else:
        assert any(plan()["basis"]["same_steps"] == 1 for _ in range(10))
