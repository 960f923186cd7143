"""The working situations on vLLM."""

from loads import Stream
from plants import ONCE, During, Garbage, Mark, Quota, SlowDevice, SlowLink, Work
from setups import (
    ASCEND_REPORTS,
    CHAT,
    CROWD,
    DOCUMENTS,
    ESSAYS,
    FOUR_USERS,
    LIGHT_TRAFFIC,
    SUMMARIES,
    TRAFFIC,
    VLLM,
    VLLM_4_SEQUENCES,
    VLLM_BUDGET_64,
    VLLM_REMOTE,
    VLLM_REPORTS,
    VLLM_SMALL_CACHE,
    VLLM_TP2,
)
from situation import Cause, Situation

FAULTY = [
    Situation(
        "vllm-budget-closed",
        VLLM_REPORTS + "issues/7604",
        "A benchmark of documents runs with chunks far smaller than its prompts.",
        VLLM,
        DOCUMENTS,
        (Cause("token_budget_full", setup=VLLM_BUDGET_64),),
    ),
    Situation(
        "vllm-sequences-closed",
        VLLM_REPORTS + "issues/3897",
        "Eight clients share four places in the batch.",
        VLLM,
        CROWD,
        (Cause("queue_saturated", setup=VLLM_4_SEQUENCES),),
    ),
    Situation(
        "vllm-sequences-open",
        VLLM_REPORTS + "issues/11517",
        "Requests are pending while the cache is nearly empty, because the batch has four places.",
        VLLM,
        TRAFFIC,
        (Cause("queue_saturated", setup=VLLM_4_SEQUENCES),),
    ),
    Situation(
        "vllm-penalties",
        VLLM_REPORTS + "issues/13247",
        "The sampler spends much of each step on penalties, on the host.",
        VLLM,
        CROWD,
        (
            Cause(
                "host_bound", (Work("sample", "apply_penalties", 17),), function="apply_penalties"
            ),
        ),
    ),
    Situation(
        "vllm-blocked-event-loop",
        VLLM_REPORTS + "pull/10635",
        "Preparing each prompt blocks the API server's event loop.",
        VLLM,
        TRAFFIC,
        (Cause("frontend_bound", (Work("admit", "encode_prompt", 125),)),),
    ),
    Situation(
        "vllm-cpu-limit",
        VLLM_REPORTS + "issues/49460",
        "The container runs out of its CPU quota.",
        VLLM,
        CHAT,
        (Cause("cpu_throttled", (Quota(0.14),)),),
    ),
    Situation(
        "vllm-overload",
        VLLM_REPORTS + "issues/8086",
        "Prompts arrive faster than the device can prefill them.",
        VLLM,
        (Stream(40, (700, 1000), (3, 6), rate=4.5),),
        (Cause("queue_saturated arrival_burst", load=(Stream(40, (700, 1000), (3, 6), rate=12),)),),
    ),
    Situation(
        "vllm-worker-collections",
        VLLM_REPORTS + "pull/44363",
        "One of two workers collects a heap that was never frozen.",
        VLLM_TP2,
        LIGHT_TRAFFIC,
        (Cause("gc_pause", (Garbage("prepare", 1_000_000, 1.0, rank=1),)),),
    ),
    Situation(
        "vllm-slow-remote-cache",
        VLLM_REPORTS + "issues/44294",
        "Requests wait long for their blocks from an offloaded cache.",
        VLLM_REMOTE,
        DOCUMENTS,
        (Cause("kv_transfer_slow", (SlowLink(450),)),),
    ),
    Situation(
        "vllm-sequences-and-logprobs",
        VLLM_REPORTS + "pull/37594",
        "The batch is a little too small, and sorting for log-probabilities doubles each step.",
        VLLM,
        (Stream(20, (20, 60), (20, 32), clients=5),),
        (
            Cause("queue_saturated", setup=VLLM_4_SEQUENCES),
            Cause(
                "host_bound", (Work("sample", "gather_logprobs", 26),), function="gather_logprobs"
            ),
        ),
    ),
    Situation(
        "vllm-budget-and-collections",
        VLLM_REPORTS + "pull/33575",
        "A small token budget meets occasional full collections.",
        VLLM,
        SUMMARIES,
        (
            Cause("token_budget_full", setup=VLLM_BUDGET_64),
            Cause("gc_pause", (Garbage("between", 1_500_000, 1.6),)),
        ),
    ),
    Situation(
        "vllm-budget-open",
        VLLM_REPORTS + "pull/10544",
        "A cautious token budget cuts each prompt of steady traffic into many steps.",
        VLLM,
        SUMMARIES,
        (Cause("token_budget_full", setup=VLLM_BUDGET_64),),
    ),
    Situation(
        "vllm-cache-outgrown",
        VLLM_REPORTS + "issues/18115",
        "The answers outgrow the KV cache, and generation slows sharply.",
        VLLM,
        ESSAYS,
        (Cause("kv_preemption kv_full", setup=VLLM_SMALL_CACHE),),
    ),
    Situation(
        "vllm-cache-holds-two",
        VLLM_REPORTS + "issues/14412",
        "Two long prompts fill the KV cache, and the rest wait.",
        VLLM,
        DOCUMENTS,
        (Cause("kv_full kv_preemption", setup=VLLM_SMALL_CACHE),),
    ),
    Situation(
        "vllm-core-collections",
        VLLM_REPORTS + "pull/24008",
        "Full collections walk a large heap in the engine's core.",
        VLLM,
        TRAFFIC,
        (Cause("gc_pause", (Garbage("schedule", 3_000_000, 0.7),)),),
    ),
    Situation(
        "vllm-frozen-step",
        VLLM_REPORTS + "issues/48229",
        "One step blocks for a second and a half.",
        VLLM,
        CHAT,
        (
            Cause(
                "engine_stall",
                (During(Work("prepare", "acquire_buffer", 1500, blocks=True, every_s=ONCE), 2.4),),
            ),
        ),
    ),
    Situation(
        "vllm-slow-outputs",
        VLLM_REPORTS + "issues/8033",
        "The API server takes longer over a step's outputs than the step took.",
        VLLM,
        CROWD,
        (Cause("frontend_bound", (Work("detokenize", "decode_text", 6),)),),
    ),
    Situation(
        "vllm-long-prompts",
        VLLM_REPORTS + "issues/54919",
        "A few very long prompts hold up everybody's decoding.",
        VLLM,
        (*CHAT, Stream(4, (60, 80), (2, 2), clients=1, start_s=1, think_s=0.9)),
        (
            Cause(
                "prefill_stall",
                load=(*CHAT, Stream(4, (2600, 3200), (2, 2), clients=1, start_s=1, think_s=0.9)),
            ),
        ),
    ),
    Situation(
        "vllm-prefix-lost",
        VLLM_REPORTS + "issues/11072",
        "Midway, the long system prompt stops matching the prefix cache.",
        VLLM,
        (Stream(36, (20, 60), (10, 20), clients=3, prefix=1100),),
        (
            Cause(
                "prefix_cache_drop",
                load=(Stream(36, (20, 60), (10, 20), clients=3, prefix=1100, sharing=18),),
            ),
        ),
    ),
    Situation(
        "vllm-slow-evictor",
        VLLM_REPORTS + "issues/6923",
        "Once the cache has filled, the scheduler searches long for blocks to evict.",
        VLLM,
        FOUR_USERS,
        (
            Cause(
                "host_bound",
                (During(Work("schedule", "evict_blocks", 22), 2),),
                function="evict_blocks",
            ),
        ),
    ),
    Situation(
        "vllm-slow-second-rank",
        ASCEND_REPORTS + "issues/11967",
        "The second rank's device is slower, and the first waits for it in each all-reduce.",
        VLLM_TP2,
        FOUR_USERS,
        (Cause("slow_rank", (SlowDevice(1.7, rank=1),), rank=1),),
    ),
    Situation(
        "vllm-blocking-connector",
        VLLM_REPORTS + "pull/30794",
        "The connector receives each request's blocks inside the step, so all others wait.",
        VLLM_REMOTE,
        SUMMARIES,
        (Cause("kv_transfer_slow", (Work("load", "recv_tensor", 110, blocks=True),)),),
    ),
]

HEALTHY = [
    Situation(
        "vllm-chat",
        VLLM_REPORTS + "issues/17598",
        "Six users chat, and each step is a little longer for its larger batch.",
        VLLM,
        CHAT,
    ),
    Situation(
        "vllm-traffic",
        VLLM_REPORTS + "issues/8031",
        "Poisson traffic stays well within every limit.",
        VLLM,
        TRAFFIC,
    ),
    Situation(
        "vllm-sweep",
        VLLM_REPORTS + "issues/9722",
        "A sweep over concurrency pauses between its marked phases.",
        VLLM,
        tuple(
            Stream(2 * n, (20, 60), (22, 28), clients=n, start_s=at)
            for n, at in ((1, 0.2), (2, 2.8), (6, 5.8))
        ),
        plants=tuple(
            During(Mark(f"concurrency {n}"), at) for n, at in ((1, 0), (2, 2.6), (6, 5.6))
        ),
    ),
    Situation(
        "vllm-full-batch-no-queue",
        VLLM_REPORTS + "issues/2492",
        "Four clients take all four places, and nobody waits.",
        VLLM,
        FOUR_USERS,
        oddity=Cause("", setup=VLLM_4_SEQUENCES),
    ),
    Situation(
        "vllm-ample-quota",
        VLLM_REPORTS + "issues/49460",
        "The container has a CPU quota that it does not use up.",
        VLLM,
        CROWD,
        oddity=Cause("", (Quota(1.0),)),
    ),
    Situation(
        "vllm-two-ranks",
        VLLM_REPORTS + "issues/6027",
        "Two equal ranks serve a small model.",
        VLLM_TP2,
        FOUR_USERS,
    ),
    Situation(
        "vllm-quick-remote-cache",
        VLLM_REPORTS + "pull/53333",
        "Every prompt comes from a remote cache, within one step.",
        VLLM_REMOTE,
        (Stream(12, (200, 500), (40, 60), clients=3),),
    ),
    Situation(
        "vllm-small-budget-short-prompts",
        VLLM_REPORTS + "issues/8121",
        "The token budget is small, but so are the prompts.",
        VLLM,
        FOUR_USERS,
        oddity=Cause("", setup=VLLM_BUDGET_64),
    ),
    Situation(
        "vllm-nearly-full-cache",
        VLLM_REPORTS + "issues/27017",
        "The KV cache is nearly full all the time, and always enough.",
        VLLM,
        (Stream(9, (250, 270), (56, 64), clients=3),),
        oddity=Cause("", setup=VLLM_SMALL_CACHE),
    ),
    Situation(
        "vllm-shared-prefix",
        VLLM_REPORTS + "issues/12077",
        "Long prompts nearly all come from the prefix cache, and users pause between them.",
        VLLM,
        (Stream(12, (10, 40), (26, 40), clients=3, think_s=0.4, prefix=1400),),
    ),
]
