"""The adapter remembers SGLang's requests by their addresses, which Python hands out again."""

import pytest

# An outline of the scheduler with overlap. It keeps its own account of every batch and token.
SCHEDULER = """
    import array, collections, ctypes, random, weakref
    from types import SimpleNamespace as Fields
    from npuprof.engines import hooks
    from npuprof.engines.sglang import scheduler as adapter

    def mode(is_extend):
        return Fields(is_prebuilt=bool, is_idle=bool, is_extend=is_extend.__bool__)

    EXTEND, DECODE = mode(True), mode(False)
    rng, alive, addresses = random.Random(7), weakref.WeakSet(), set()
    token_steps, members = collections.Counter(), []

    class Req:
        __slots__ = "__dict__", "__weakref__", *(f"_{n}" for n in range(50))  # a size of its own
        finished_reason = finished_len = finished_output = bootstrap_room = None
        retracted_stain, cached_tokens, origin_input_ids = False, 0, [1, 2, 3]
        sampling_params = Fields(max_new_tokens=9, n=1)

        def __init__(self, number):
            self.rid = f"{number}-" + "x" * rng.choice([0, 30, 90])
            self.output_ids, self.length = rng.choice([[], array.array("q")]), 3
            self.limit = rng.randint(1, 60)
            alive.add(self), addresses.add(id(self))

        output_ids_through_stop = property(lambda self: self.output_ids[: self.finished_len])

    class Tensor:
        def __init__(self, values, width):
            self.data = (width * len(values))(*values)
            self.nbytes = ctypes.sizeof(self.data)

        is_cpu = True
        is_contiguous = lambda self: True
        data_ptr = lambda self: ctypes.addressof(self.data)
        tolist = lambda self: list(self.data)

    def process_batch_result(batch, result):
        for req in batch.reqs:
            if req.finished_reason:
                continue
            if rng.random() < 0.05:
                req.output_ids = req.output_ids[:]
            req.output_ids.extend(new := [5] * rng.choice([0, 1, 1, 1, 3]))
            token_steps[req.rid] += bool(new)
            if len(req.output_ids) >= req.limit:
                req.finished_len = req.limit
                req.finished_reason = Fields(to_json=lambda: {"type": "length"})
        stream_output(None, batch.reqs)
        for req in batch.reqs:
            req.finished_output = bool(req.finished_reason)

    def stream_output(streamer, reqs):
        adapter._stream_output(streamer, reqs)

    engine = Fields(
        run_batch=lambda batch: Fields(), process_batch_result=process_batch_result,
        _add_request_to_queue=id, is_generation=True, max_total_num_tokens=64, page_size=1,
        forward_ct=0, waiting_queue=[], running_batch=Fields(reqs=[]),
    )
    hooks.install("sglang", "1.0.1", ())
    layout = Fields(kv_usage=lambda _: 0.5, abort_sender=lambda _: Fields(send_output=id))
    settings = {"pp_size": 1, "speculative_algorithm": None, "node_rank": 1}
    adapter.watch(engine, layout, settings)

    def next_batch(numbers, width):
        running = engine.running_batch
        running.reqs = [req for req in running.reqs if not req.finished_reason]
        if rng.random() < 0.1:
            rng.shuffle(running.reqs)  # as after a retraction
        if numbers and (not running.reqs or rng.random() < 0.5):
            reqs = [Req(numbers.pop()) for _ in range(min(rng.randint(1, 9), len(numbers)))]
            for req in reqs:
                engine._add_request_to_queue(req)
            return Fields(reqs=reqs, forward_mode=EXTEND, extend_lens=[3] * len(reqs),
                          prefix_lens=[0] * len(reqs), decoding_reqs=None)
        for req in running.reqs:
            req.length += 1
        running.forward_mode = DECODE
        running.seq_lens_cpu = Tensor([req.length for req in running.reqs], width)
        return running

    def serve(count, width):
        numbers, in_flight = list(range(count)), None
        while (batch := next_batch(numbers, width)).reqs or in_flight:
            landing, in_flight = in_flight, None
            if batch.reqs:
                engine.forward_ct += 1
                in_flight = Fields(reqs=batch.reqs[:]), engine.run_batch(batch)
                members.extend([engine.forward_ct, r.rid, r.length] for r in batch.reqs)
                if batch is not engine.running_batch:
                    engine.running_batch.reqs += batch.reqs
            if landing:
                engine.process_batch_result(*landing)
"""
MEMBERS = """SELECT engine_step, request_id, sequence_length
             FROM batch_requests JOIN batches ON id = batch_id"""


@pytest.mark.parametrize("width", ["c_int64", "c_int32"])
def test_each_member_and_token_goes_to_its_own_request(daemon, agent, width):
    agent.run(SCHEDULER)
    daemon.start()
    agent.wait_until_recording()
    agent.run(f"serve(1500, ctypes.{width})")
    summary = daemon.stop()
    token_steps, members, alive, addresses = agent.run(
        "result = token_steps, members, len(alive), len(addresses)"
    )

    assert summary["receipt"]["warnings"] == []
    assert addresses < 750, "most requests had the address of an earlier one"
    assert alive == 0, "no request is kept from being freed"
    assert sorted(daemon.sql(MEMBERS)) == sorted(map(tuple, members))
    assert dict(daemon.sql("SELECT name, logged_steps FROM request_rows")) == token_steps
    assert daemon.sql("SELECT count(*) FROM batches WHERE end_ns IS NULL") == [(0,)]


def test_a_prebuilt_request_is_not_taken_for_one_that_ended_unseen(daemon, agent):
    """On a decode instance, a request that is retracted and then aborted is never streamed."""
    agent.run(SCHEDULER)
    daemon.start()
    agent.wait_until_recording()
    agent.run("""
        Req.time_stats = Fields(decode_transfer_queue_entry_time=0, wait_queue_entry_time=0)
        for number in range(2):
            batch = Fields(reqs=[Req(number)], forward_mode=DECODE)
            batch.reqs[0].output_ids.append(5)
            adapter._take_prebuilt(None, batch)
            batch.seq_lens_cpu = Tensor([4], ctypes.c_int64)
            engine.run_batch(batch)
            del batch
    """)
    daemon.stop()

    assert agent.run("result = len(addresses)") == 1
    assert daemon.sql("SELECT substr(request_id, 1, 1) FROM batch_requests") == [("0",), ("1",)]


def test_a_windows_first_result_keeps_the_tokens_of_replaced_outputs(daemon, agent):
    agent.run(SCHEDULER)
    agent.run("batch, rng.random = Fields(reqs=[Req(n) for n in range(40)]), lambda: 0")
    daemon.start()
    agent.wait_until_recording()
    agent.run("engine.process_batch_result(batch, Fields())")
    daemon.stop()

    served = {name: steps for name, steps in agent.run("result = token_steps").items() if steps}
    assert dict(daemon.sql("SELECT name, logged_steps FROM request_rows")) == served != {}


@pytest.mark.parametrize(
    ("limit", "samples", "is_request"),
    [(0, 2, False), (0, 1, True), (-3, 2, True), (None, 2, True)],
)
def test_only_a_warm_up_is_no_request(daemon, agent, limit, samples, is_request):
    agent.run(SCHEDULER)
    daemon.start()
    agent.wait_until_recording()
    agent.run(f"""
        Req.sampling_params = Fields(max_new_tokens={limit}, n={samples})
        serve(3, ctypes.c_int64)
    """)
    summary = daemon.stop()

    assert not [each for each in summary["receipt"]["warnings"] if "hook" in str(each)]
    assert daemon.sql("SELECT count(*) FROM requests") == [(3 * is_request,)]


def test_why_the_queue_was_held(daemon, agent):
    """Each row is a step: seats, is the cache full, was the queue retracted, mode, and the hold."""
    steps = [
        (4, False, False, "EXTEND", "tokens"),
        (4, False, False, "DECODE", "policy"),
        (2, True, False, "DECODE", "sequences"),
        (4, False, False, "DECODE", "sequences"),  # a request has only just left
        (4, True, False, "EXTEND", "kv_blocks"),
        (4, False, False, "EXTEND", "tokens"),
        (4, False, True, "DECODE", "kv_blocks"),
    ]
    agent.run(SCHEDULER)
    daemon.start()
    agent.wait_until_recording()
    agent.run(f"""
        batch = engine.running_batch = Fields(
            reqs=[Req(0), Req(1)], seq_lens_cpu=Tensor([4, 4], ctypes.c_int64),
            extend_lens=[3, 3], prefix_lens=[0, 0], decoding_reqs=None,
        )
        engine.waiting_queue, engine.enable_lora = [queued := Req(2)], False
        for seats, batch.batch_is_full, queued.retracted_stain, name, _ in {steps}:
            engine.max_running_requests = seats
            batch.forward_mode = globals()[name]
            engine.run_batch(batch)
        engine.waiting_queue = []
        engine.run_batch(batch)
        engine.waiting_queue, engine.enable_lora, queued.retracted_stain = [queued], True, False
        engine.run_batch(batch)
    """)
    daemon.stop()

    holds = [hold for (hold,) in daemon.sql("SELECT held_by FROM batches ORDER BY id")]
    assert holds == [*(step[-1] for step in steps), None, "adapter"]
