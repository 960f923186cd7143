"""What vllm-ascend's schedulers do in place of vLLM's calls, played to the hooks step by step."""

from harness import wait_until

SCHEDULER = """
    import time
    from types import SimpleNamespace as Fields
    from npuprof.engines import hooks
    from npuprof.engines.vllm import v1

    def nothing(*arguments):
        pass

    def request(name):
        return Fields(
            request_id=name, arrival_time=time.time(), num_prompt_tokens=4, num_tokens=5,
            num_computed_tokens=4, status=Fields(name="RUNNING"), is_finished=lambda: False,
        )

    cache = Fields(free=nothing)
    output = Fields(finished_req_ids=set(), total_num_scheduled_tokens=0, recomputed_reqs=[],
                    scheduled_new_reqs=[],
                    scheduled_cached_reqs=Fields(req_ids=[], num_computed_tokens=[]))
    config = Fields(cache_config=Fields(num_gpu_blocks=8), speculative_config=None,
                    model_config=Fields(enforce_eager=True))
    scheduler = Fields(
        vllm_config=config, requests={name: request(name) for name in "abc"},
        schedule=lambda: output, _preempt_request=lambda request: cache.free(request),
        add_request=nothing, update_from_output=nothing, _free_request=nothing,
    )
    hooks.install("vllm", "0.18.0", ())
    recorder = v1.SchedulerRecorder(scheduler)
    hooks.attach(scheduler, v1.SCHEDULER_HOOKS, recorder)
    hooks.attach(cache, v1._CACHE_HOOKS, recorder)
"""
STEPS = """
    a, b, c = scheduler.requests.values()
    for each in a, b, c:
        scheduler.add_request(each)
    scheduler._preempt_request(a)  # vLLM's way
    cache.free(b)  # SchedulerDynamicBatch's
    cache.free(c)  # RecomputeScheduler's, on a decode node
    output.recomputed_reqs.append(Fields(request_id="c"))
    scheduler.schedule()
"""


def test_each_way_to_lose_the_cache_counts_once(daemon, agent):
    agent.run(SCHEDULER)
    daemon.start()
    wait_until(lambda: agent.run("result = npuprof.enabled()"))
    agent.run(STEPS)
    daemon.stop()

    assert daemon.sql("SELECT id, preemptions, finish_reason FROM requests ORDER BY id") == [
        ("a", 1, None),
        ("b", 1, None),
        ("c", 1, "abort"),
    ]
