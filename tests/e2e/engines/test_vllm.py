"""Real vLLM in each of its modes, held against what its clients saw and its own metrics say."""

import json
import os
import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, field

import pytest

import vllm_server
from harness import Daemon, assert_balanced, wait_until
from vllm_server import RAY, TIMES, Server, assert_work_is_counted, ray_cluster, words

pytestmark = pytest.mark.vllm

BUDGET = 32
CHUNKED = f"--enable-chunked-prefill --max-num-batched-tokens {BUDGET} --max-num-seqs 16"
SMALL_CACHE = "--num-gpu-blocks-override 24 --max-model-len 256"
TIGHT = f"{CHUNKED} {SMALL_CACHE}"
DRAFTS = '--speculative-config {"method":"ngram","num_speculative_tokens":2,"prompt_lookup_max":2}'
CONNECTOR = {
    "kv_connector": "SlowConnector",
    "kv_connector_module_path": "standin.connector",
    "kv_role": "kv_consumer",
}
REMOTE = "--kv-transfer-config " + json.dumps(CONNECTOR, separators=(",", ":"))
WORKER_IN_CORE = "--distributed-executor-backend uni"
ASCEND = "--scheduler-cls standin.ascend.Scheduler"


@dataclass
class Mode:
    options: str
    workers: list = field(default_factory=lambda: [(0, 0, 0)])  # rank, pp_rank, dp_rank
    release: str = None  # None is 0.10.2 with the real model
    env: dict = field(default_factory=dict)

    def has(self, options):
        return options in self.options


@dataclass
class Engine:
    mode: Mode
    daemon: Daemon
    server: Server

    def capture(self, jobs):
        """The jobs' completions, and the summary of a window around them."""
        self.daemon.start()
        completions = self.server.complete_all(jobs)
        return completions, self.stop()

    def stop(self):
        summary = self.daemon.stop()
        assert assert_balanced(summary)["dropped"] == 0
        assert not self.facts("warning.%")
        return summary

    def rows(self, completion, columns):
        sql = f"SELECT {columns} FROM requests WHERE instr(id, ?) ORDER BY serial"
        return self.daemon.sql(sql, completion.name)

    def facts(self, pattern):
        return dict(
            self.daemon.sql("SELECT key, value FROM process_facts WHERE key LIKE ?", pattern)
        )

    def settle(self):
        """Waits until the core has dealt with what came before, such as an abort."""
        wait_until(lambda: self.server.metric("vllm:num_requests_running") == 0 or self.nudge())
        self.nudge()

    def nudge(self):
        self.server.complete("w3", 1, name=f"nudge{random.getrandbits(64)}")


@pytest.fixture(scope="class")
def engine(request, prefix, tmp_path_factory):
    """One server for all the tests of a mode, since a start takes 20 to 40 s."""
    mode, folder = request.cls.mode, tmp_path_factory.mktemp("vllm")
    vllm_server.require(mode.release)
    with (
        closing(Daemon(prefix, folder).launch()) as daemon,
        ray_cluster(daemon.env) if mode.release == RAY else nullcontext({}) as cluster,
    ):
        env = {**daemon.env, **mode.env, **cluster}
        with Server(env, folder / "vllm.log", mode.options.split(), mode.release) as server:
            server.wait_until_ready().complete("w3", 1)
            yield Engine(mode, daemon, server)


@pytest.fixture(autouse=True)
def close_window(engine):
    yield
    engine.daemon.request("POST", "/stop_profile")


def crowd(count=12):
    """Needs about three times the small cache."""
    return [
        {"prompt": words(random.randint(20, 70)), "max_tokens": random.randint(40, 60)}
        for _ in range(count)
    ]


def assert_agrees_with_client(engine, completions, summary):
    assert summary["requests"] == {
        **summary["requests"],
        "finished": len(completions),
        "aborted": 0,
        "failed": 0,
        "partial": 0,
        "input_tokens": sum(c.input_tokens for c in completions),
        "output_tokens": sum(c.output_tokens for c in completions),
    }
    for completion in completions:
        columns = "input_tokens, output_tokens, finish_reason, " + TIMES
        [(*counts, shortest_ms, wait_ms, ttft_ms, e2e_ms)] = engine.rows(completion, columns)
        assert counts == [completion.input_tokens, completion.output_tokens, completion.reasons[0]]
        assert 0 < shortest_ms < wait_ms
        assert wait_ms < ttft_ms <= (completion.first_token_s - completion.sent_s) * 1e3
        assert ttft_ms <= e2e_ms <= (completion.done_s - completion.sent_s) * 1e3


def assert_batches_add_up(engine):
    """Each turn goes on where the last ended, or starts anew after a preemption."""
    turns = defaultdict(list)
    for serial, *turn in engine.daemon.sql(
        "SELECT request_serial, phase, tokens, sequence_length FROM batch_requests "
        "ORDER BY batch_id"
    ):
        turns[serial].append(turn)
    for serial, prompt, output, cached, preemptions in engine.daemon.sql(
        "SELECT serial, input_tokens, output_tokens, cached_tokens, preemptions FROM requests"
    ):
        length, longest, restarts, last_phase = cached, prompt, 0, None
        for phase, tokens, new_length in turns[serial]:
            start = new_length - tokens
            if start < longest:
                assert phase == "prefill", turns[serial]
            elif not (restarts and last_phase == "prefill"):  # V0 calls a lone last token prefill
                assert phase == "decode", turns[serial]
            restarts += start != length
            length, longest, last_phase = new_length, max(longest, new_length), phase
        assert restarts <= preemptions
        # The last token is never computed, but by an engine that schedules ahead of its results.
        assert length - (prompt + output - 1) in ((0, 1) if runs_ahead(engine.mode) else (0,))

    assert engine.daemon.sql("SELECT sum(size), sum(tokens) FROM batches") == [
        (sum(map(len, turns.values())), sum(turn[1] for each in turns.values() for turn in each))
    ]


def runs_ahead(mode):
    return mode.has("--async-scheduling") or mode.env or mode.release == "0.7.3"


class EveryMode:
    def test_a_crowd_is_counted_exactly_and_gets_the_same_text(self, engine):
        jobs = crowd()
        preemptions = engine.server.metric("vllm:num_preemptions_total")
        completions, summary = engine.capture(jobs)
        preemptions = engine.server.metric("vllm:num_preemptions_total") - preemptions

        assert_agrees_with_client(engine, completions, summary)
        assert_work_is_counted(summary)
        assert engine.daemon.sql("SELECT sum(preemptions) FROM requests") == [(preemptions,)]
        assert (preemptions > 0) == engine.mode.has(SMALL_CACHE)
        if not engine.mode.has(DRAFTS):
            assert_batches_add_up(engine)
        if engine.mode.has(CHUNKED):
            assert engine.daemon.sql("SELECT max(tokens) FROM batches") == [(BUDGET,)]
        [(low, high, running)] = engine.daemon.sql(
            "SELECT min(kv_usage), max(kv_usage), max(running + waiting) FROM batches"
        )
        assert 0 < low < high <= 1
        assert 1 < running <= len(jobs)
        holds = {hold for (hold,) in engine.daemon.sql("SELECT held_by FROM batches")}
        assert holds <= {None, "sequences", "tokens", "kv_blocks"}
        assert preemptions or "kv_blocks" not in holds

        untraced = engine.server.complete_all(jobs)
        assert [c.texts for c in untraced] == [c.texts for c in completions]

    def test_stop_strings_end_requests_as_the_client_saw(self, engine):
        jobs = crowd()
        for index, (job, plain) in enumerate(zip(jobs, engine.server.complete_all(jobs))):
            text = plain.texts[0].split()
            job["stop"] = [" ".join(text[-22:-19])]
            if index % 2:  # found in the very step in which the core ends it for its length
                job["max_tokens"] -= 19

        completions, summary = engine.capture(jobs)
        assert {c.reasons[0] for c in completions} == {"stop"}
        assert_agrees_with_client(engine, completions, summary)
        engine.settle()

    def test_samples_and_chats_and_reused_ids_are_requests_of_their_own(self, engine):
        engine.daemon.start()
        samples = engine.server.complete(words(9), 5, n=3, temperature=1, ignore_eos=True)
        chat = engine.server.complete({"role": "user", "content": words(7)}, 4)
        reused = [engine.server.complete(words(5), count, name="again") for count in (2, 3)]
        summary = engine.stop()

        assert engine.rows(samples, "input_tokens, output_tokens") == [(9, 5)] * 3
        assert engine.rows(chat, "input_tokens, output_tokens") == [(7, 4)]
        assert engine.rows(reused[0], "output_tokens") == [(2,), (3,)]
        assert (summary["requests"]["finished"], summary["requests"]["partial"]) == (6, 0)

    def test_a_client_that_hangs_up_is_an_abort(self, engine):
        def hang_up():
            with engine.server.stream(words(5), 240) as (completion, _):
                pass
            engine.settle()
            return completion

        engine.daemon.start()
        completions = [hang_up() for _ in range(2)]
        engine.stop()

        rows = [
            row for c in completions for row in engine.rows(c, "outcome, output_tokens, ttft_ms")
        ]
        aborted = [row for row in rows if row[:2] != ("finished", 240)]  # a busy server may be late
        assert len(rows) == 2
        assert aborted
        assert all(row[0] == "aborted" and 1 <= row[1] < 240 and row[2] > 0 for row in aborted)

    def test_a_request_from_before_the_window_is_partial(self, engine):
        def cross_the_start():
            with engine.server.stream(words(5), 240) as (completion, finish):
                engine.daemon.start()
                finish()
            engine.stop()
            return engine.rows(completion, "outcome, arrived_ns, ttft_ms, finish_reason")

        assert wait_until(cross_the_start) == [("partial", None, None, "length")]

    def test_each_worker_has_its_ranks_and_a_forward_for_each_step(self, engine):
        world_size = len({rank for rank, _, _ in engine.mode.workers})
        is_idle = """SELECT (SELECT count(*) FROM requests WHERE outcome = 'finished') = 8
                        AND (SELECT count(*) FROM spans WHERE name = 'forward')
                            >= ? * (SELECT count(*) FROM batches)"""
        engine.daemon.start()
        engine.server.complete_all([{"prompt": words(5), "max_tokens": 20} for _ in range(8)])
        # The last step may outlast the last reply.
        wait_until(lambda: engine.daemon.sql(is_idle, world_size) == [(1,)], "the last step")
        engine.stop()

        fact = (
            "(SELECT CAST(value AS INTEGER) FROM process_facts WHERE process = id AND key = '{}')"
        )
        processes = engine.daemon.sql(
            f"SELECT rank, {fact.format('pp_rank')}, {fact.format('dp_rank')}, pid, role "
            "FROM processes"
        )
        workers = sorted(row for row in processes if "worker" in row[4])
        assert [row[:3] for row in workers] == engine.mode.workers
        assert engine.facts("job_rank") == (
            {"job_rank": "1"} if (0, 0, 1) in engine.mode.workers else {}
        )
        assert {role for row in processes for role in row[4].split("+")} == {
            "front",
            "scheduler",
            "worker",
        }
        for _, _, dp_rank, pid, _ in workers:
            [scheduler] = [
                row[3] for row in processes if "scheduler" in row[4] and row[2] == dp_rank
            ]
            [(steps,)] = engine.daemon.sql("SELECT count(*) FROM batches WHERE pid = ?", scheduler)
            sql = """SELECT count(*) FROM spans WHERE name = 'forward' AND pid = ?
                     AND start_ns > (SELECT min(start_ns) FROM batches)"""
            assert engine.daemon.sql(sql, pid) == [(steps,)]
            sql = """SELECT count(DISTINCT id), max(s.is_graph) FROM rank_steps s
                     JOIN batches b ON id = batch_id AND b.pid = ? AND host_start_ns > start_ns
                     WHERE s.pid = ?"""
            assert engine.daemon.sql(sql, scheduler, pid) in ([(steps, 0)], [(steps, None)])

        assert engine.daemon.sql("SELECT name FROM instances") == [("tiny",)]
        facts = engine.facts("%")
        assert (facts["engine"], facts["engine_version"]) == (
            "vllm",
            (engine.mode.release or "0.10.2").partition("+")[0],
        )
        assert facts["setting.block_size"] == "16"
        assert int(facts["world_size"]) == world_size
        assert ("ascend" in facts["setting.scheduler_cls"]) == engine.mode.has(ASCEND)


class Operators:
    def test_a_worker_that_falls_idle_gives_its_operators(self, engine):
        engine.daemon.start(level="operator", num_steps=20)  # or a busy host meets the 5 s limit
        engine.server.complete(words(5), 4, ignore_eos=True)
        engine.stop()

        rows = json.loads(engine.daemon.cli("stop", "--wait", "--json").stdout)["operator_captures"]
        [(batches,)] = engine.daemon.sql("SELECT count(*) FROM batches")  # V0 runs one too many
        assert [(row["state"], row["steps"]) for row in rows] == [("imported", batches)] * 2
        sql = "SELECT count(DISTINCT batch_id) >= 4 FROM operators WHERE name = ? GROUP BY rank"
        assert engine.daemon.sql(sql, "aten::linear") == [(1,), (1,)]


class Prefixes:
    def test_prefix_hits_are_not_computed_again(self, engine):
        prompt = words(40)
        engine.server.complete(prompt, 1)
        [completion], _ = engine.capture([{"prompt": f"{prompt} {words(5)}", "max_tokens": 1}])

        assert engine.rows(completion, "input_tokens, cached_tokens") == [
            (45, 32)
        ]  # two whole blocks
        assert engine.daemon.sql("SELECT sum(prefill_tokens) FROM batches") == [(13,)]


class Steps:
    def test_steps_are_counted_while_no_window_is_open(self, engine):
        job = {"prompt": "w5 w6", "max_tokens": 1}
        engine.capture([job])
        [(before,)] = engine.daemon.sql("SELECT max(engine_step) FROM batches")
        steps = engine.daemon.sql("SELECT count(*) FROM batches")[0][0]
        for _ in range(5):
            engine.server.complete(**job)
        engine.capture([job])

        assert engine.daemon.sql("SELECT max(engine_step) FROM batches") == [(before + 6 * steps,)]


class Arrivals:
    def test_arrival_is_when_the_server_first_saw_the_call(self, engine):
        """The body follows the headers only after a whole other request has been served."""
        body = {"model": "tiny", "prompt": "w5", "max_tokens": 1}
        between = []

        def slow_body():
            between.append(engine.server.complete("w6", 1))
            between.append(engine.server.complete("w7", 1))
            yield json.dumps(body).encode()

        engine.daemon.start()
        status, reply = engine.server.post("/v1/completions", slow_body())
        engine.stop()

        assert status == 200
        sql = "SELECT arrived_ns FROM requests WHERE instr(id, ?)"
        assert engine.daemon.sql(sql, reply["id"]) < engine.rows(between[1], "arrived_ns")


class Cycles:
    def test_ten_windows_under_load(self, engine):
        completions, must_stop = {}, threading.Event()

        def client():
            while not must_stop.is_set():
                completion = engine.server.complete(
                    words(random.randint(5, 40)), random.randint(1, 9)
                )
                completions[f"cmpl-{completion.name}-0"] = completion

        sessions = []
        with ThreadPoolExecutor() as pool:
            clients = [pool.submit(client) for _ in range(4)]
            try:
                for _ in range(10):
                    engine.daemon.start()
                    wanted = len(completions) + 12  # up to eight were sent before the start
                    wait_until(lambda wanted=wanted: len(completions) >= wanted)
                    sessions.append(engine.stop()["session"]["id"])
            finally:
                must_stop.set()
        assert [future.result() for future in clients] == [None] * 4

        for session in sessions:
            sql = "SELECT id, input_tokens, output_tokens, outcome FROM requests"
            rows = engine.daemon.sql(sql, session=session)
            whole = [row for row in rows if row[3] != "partial"]
            assert len(whole) >= 4
            for name, *counts in whole:
                seen = completions[name]
                assert counts == [seen.input_tokens, seen.output_tokens, "finished"]


def only_with_all_modes(tests):
    """Each mode takes a minute, which CI cannot spare for every one."""
    tests.__test__ = os.environ.get("VLLM_MODES") == "all"
    return tests


class TestOneRank(EveryMode, Prefixes, Steps, Arrivals, Cycles):
    mode = Mode(TIGHT)


class TestTensorParallel(EveryMode, Cycles, Operators):
    mode = Mode(f"{TIGHT} -tp 2", [(0, 0, 0), (1, 0, 0)])


class TestRay(EveryMode, Operators):
    mode = Mode(f"{CHUNKED} -tp 2 --distributed-executor-backend ray", [(0, 0, 0), (1, 0, 0)], RAY)


@only_with_all_modes
class TestPipelineParallel(EveryMode):
    mode = Mode(f"{CHUNKED} -pp 2", [(0, 0, 0), (1, 1, 0)])


@only_with_all_modes
class TestAsyncScheduling(EveryMode):
    mode = Mode(f"{CHUNKED} --async-scheduling")


@only_with_all_modes
class TestV0(EveryMode, Steps, Arrivals):
    mode = Mode(TIGHT, env={"VLLM_USE_V1": "0"})


@only_with_all_modes
class TestAscendScheduler(EveryMode, Prefixes):
    mode = Mode(f"{SMALL_CACHE} {ASCEND}", release="0.10.2")


@only_with_all_modes
class TestAscendDecodeNode:
    mode = Mode(f"{TIGHT} {ASCEND} {REMOTE}", release="0.11.0")

    def test_a_request_that_a_full_cache_hands_back_is_an_abort(self, engine):
        jobs = [{"prompt": words(10), "max_tokens": 100} for _ in range(8)]
        completions, summary = engine.capture(jobs)

        handed_back = [c for c in completions if c.output_tokens < 100]
        assert 0 < len(handed_back) < len(jobs)
        assert summary["requests"]["partial"] == 0
        for completion in completions:
            outcome = "aborted" if completion in handed_back else "finished"
            rows = engine.rows(completion, "outcome, output_tokens")
            assert rows == [(outcome, completion.output_tokens)]


class TestOldestRelease(EveryMode, Prefixes, Arrivals, Operators):
    # With a prefix cache and preemption at once, V0's text differs between runs of one prompt.
    mode = Mode("--enable-prefix-caching -tp 2", [(0, 0, None), (1, 0, None)], "0.7.3")


class TestNewestReleaseWithDrafts(EveryMode, Prefixes, Steps, Arrivals):
    mode = Mode(f"{TIGHT} {DRAFTS} --no-async-scheduling", release="0.35.0")

    def test_drafts_are_counted_as_the_engine_counts_them(self, engine):
        def totals():
            names = "vllm:spec_decode_num_draft_tokens", "vllm:spec_decode_num_accepted_tokens"
            return [engine.server.metric(f"{name}_total") for name in names]

        before = totals()
        engine.capture([{"prompt": words(5), "max_tokens": 21} for _ in range(3)])
        expected = tuple(after - earlier for after, earlier in zip(totals(), before))

        assert expected == (60, 30)  # after its first token, each needs ten steps of two
        sql = "SELECT sum(draft_tokens), sum(accepted_tokens) FROM batches"
        assert engine.daemon.sql(sql) == [expected]
        sql = "SELECT DISTINCT phase FROM batch_requests WHERE sequence_length > 5"
        assert engine.daemon.sql(sql) == [("decode",)]


@only_with_all_modes
class TestNewestAscendDataParallel(EveryMode):
    mode = Mode(
        f"{CHUNKED} {ASCEND} {REMOTE} --async-scheduling -dp 2 {WORKER_IN_CORE}",
        [(0, 0, 0), (0, 0, 1)],
        "0.35.0",
    )

    def test_the_wait_for_a_remote_cache_is_part_of_the_queue(self, engine):
        jobs = [{"prompt": words(length), "max_tokens": 2} for length in (30, 10)]
        (remote, local), _ = engine.capture(jobs)

        [(cached, wait_ms, queue_ms, caller_id)] = engine.rows(
            remote, "cached_tokens, remote_kv_ms, queue_ms, caller_id"
        )
        assert (cached, caller_id) == (16, f"cmpl-{remote.name}-0")
        assert 50 <= wait_ms <= queue_ms  # the stand-in connector's delay
        assert engine.rows(local, "cached_tokens, remote_kv_ms") == [(0, None)]
