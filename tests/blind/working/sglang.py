"""The working situations on SGLang."""

from loads import Stream
from plants import During, Freeze, Garbage, Work
from setups import (
    CHAT,
    CROWD,
    DOCUMENTS,
    ESSAYS,
    FEW_USERS,
    FOUR_USERS,
    LIGHT_TRAFFIC,
    OLD_SGLANG,
    OLD_SGLANG_CHUNK_48,
    OLD_SGLANG_SMALL_CACHE,
    SGLANG,
    SGLANG_3_SEQUENCES,
    SGLANG_DP2,
    SGLANG_REPORTS,
)
from situation import Cause, Situation

FAULTY = [
    Situation(
        "sglang-burst",
        SGLANG_REPORTS + "issues/22831",
        "Long prompts come in three bursts, where the same number spread out would be no trouble.",
        SGLANG,
        tuple(Stream(10, (300, 700), (4, 8), rate=5, start_s=2.2 * n, seed=n) for n in range(3)),
        (
            Cause(
                "arrival_burst",
                load=tuple(
                    Stream(10, (300, 700), (4, 8), rate=200, start_s=2.2 * n, seed=n)
                    for n in range(3)
                ),
            ),
        ),
    ),
    Situation(
        "sglang-pool-holds-two",
        SGLANG_REPORTS + "issues/1947",
        "Of four long requests only some run at once, because the pool has no room for more.",
        OLD_SGLANG,
        DOCUMENTS,
        (Cause("kv_full kv_preemption", setup=OLD_SGLANG_SMALL_CACHE),),
    ),
    Situation(
        "sglang-slow-detokenizer",
        SGLANG_REPORTS + "issues/34740",
        "The detokenizer falls behind the scheduler, whose queue is empty.",
        SGLANG,
        FEW_USERS,
        (Cause("frontend_bound", (Work("detokenize", "batch_decode", 46),)),),
    ),
    Situation(
        "sglang-tokenizer-manager",
        SGLANG_REPORTS + "issues/6553",
        "The one tokenizer process is busy for most of the time between arrivals.",
        OLD_SGLANG,
        LIGHT_TRAFFIC,
        (Cause("frontend_bound", (Work("admit", "encode_prompt", 240),)),),
    ),
    Situation(
        "sglang-periodic-eviction",
        SGLANG_REPORTS + "pull/33404",
        "Every few steps the scheduler evicts for all requests at once.",
        SGLANG,
        FOUR_USERS,
        (
            Cause(
                "host_bound engine_stall",
                (Work("schedule", "evict_window", 90, every_s=0.22),),
                function="evict_window",
            ),
        ),
    ),
    Situation(
        "sglang-silent-pause",
        SGLANG_REPORTS + "pull/28067",
        "The server stands still and recovers, with no trace. Here it is stopped from outside.",
        OLD_SGLANG,
        FEW_USERS,
        (Cause("engine_stall", (During(Freeze(), 2.2, 1.8),)),),
    ),
    Situation(
        "sglang-sampler-and-tokenizer",
        SGLANG_REPORTS + "issues/29367",
        "The front end is slow to take requests in, and the sampler does work on the host.",
        SGLANG,
        FEW_USERS,
        (
            Cause("frontend_bound", (Work("admit", "serialize_request", 150),)),
            Cause(
                "host_bound",
                (Work("sample", "apply_logit_processor", 13),),
                function="apply_logit_processor",
            ),
        ),
    ),
    Situation(
        "sglang-few-running",
        SGLANG_REPORTS + "issues/4022",
        "Few requests run and many queue, because of the limit on running requests.",
        SGLANG,
        CHAT,
        (Cause("queue_saturated", setup=SGLANG_3_SEQUENCES),),
    ),
    Situation(
        "sglang-small-chunks",
        SGLANG_REPORTS + "issues/24645",
        "Each prompt advances by one small chunk in a round of the scheduler.",
        OLD_SGLANG,
        DOCUMENTS,
        (Cause("token_budget_full", setup=OLD_SGLANG_CHUNK_48),),
    ),
    Situation(
        "sglang-retractions",
        SGLANG_REPORTS + "issues/26248",
        "The pool fills during decoding, and requests are retracted.",
        OLD_SGLANG,
        ESSAYS,
        (Cause("kv_preemption kv_full", setup=OLD_SGLANG_SMALL_CACHE),),
    ),
    Situation(
        "sglang-collections",
        SGLANG_REPORTS + "pull/9241",
        "The scheduler stands still for a full collection about every second.",
        OLD_SGLANG,
        LIGHT_TRAFFIC,
        (Cause("gc_pause", (Garbage("schedule", 500_000, 1.2),)),),
    ),
    Situation(
        "sglang-long-prompts",
        SGLANG_REPORTS + "pull/35300",
        "Decoding makes no progress while a long prompt's chunks run.",
        SGLANG,
        (*FOUR_USERS, Stream(3, (40, 60), (2, 2), clients=1, start_s=1, think_s=1.2)),
        (
            Cause(
                "prefill_stall",
                load=(
                    *FOUR_USERS,
                    Stream(3, (2400, 3000), (2, 2), clients=1, start_s=1, think_s=1.2),
                ),
            ),
        ),
    ),
    Situation(
        "sglang-one-busy-replica",
        SGLANG_REPORTS + "issues/6872",
        "Seven of eight clients are routed to the same one of two replicas.",
        SGLANG_DP2,
        tuple(
            Stream(4, (20, 60), (24, 40), clients=1, start_s=n / 10, replica=n % 2, seed=n)
            for n in range(8)
        ),
        (
            Cause(
                "dp_imbalance",
                load=tuple(
                    Stream(
                        4, (20, 60), (24, 40), clients=1, start_s=n / 10, replica=min(n, 1), seed=n
                    )
                    for n in range(8)
                ),
            ),
        ),
    ),
    Situation(
        "sglang-running-and-collections",
        SGLANG_REPORTS + "pull/36366",
        "The limit on running requests is far too low, and the scheduler sometimes collects.",
        SGLANG,
        CROWD,
        (
            Cause("queue_saturated", setup=SGLANG_3_SEQUENCES),
            Cause("gc_pause", (Garbage("schedule", 300_000, 3),)),
        ),
    ),
]

HEALTHY = [
    Situation(
        "sglang-light-traffic",
        SGLANG_REPORTS + "issues/8285",
        "Light Poisson traffic sees its first token vary with the step in flight.",
        OLD_SGLANG,
        LIGHT_TRAFFIC,
    ),
    Situation(
        "sglang-even-replicas",
        SGLANG_REPORTS + "issues/16080",
        "Two replicas take requests in turn.",
        SGLANG_DP2,
        FOUR_USERS,
    ),
    Situation(
        "sglang-full-batch-no-queue",
        SGLANG_REPORTS + "issues/7133",
        "Three clients reach the limit of three running requests.",
        SGLANG,
        FEW_USERS,
        oddity=Cause("", setup=SGLANG_3_SEQUENCES),
    ),
    Situation(
        "sglang-few-users",
        SGLANG_REPORTS + "issues/1228",
        "Three users chat, and each prefill briefly goes before the decoding.",
        SGLANG,
        FEW_USERS,
    ),
    Situation(
        "sglang-one-user",
        SGLANG_REPORTS + "issues/3196",
        "One user asks for long answers, at the device's own pace.",
        OLD_SGLANG,
        (Stream(4, (200, 500), (48, 60), clients=1),),
    ),
    Situation(
        "sglang-busy-detokenizer",
        SGLANG_REPORTS + "pull/24659",
        "The detokenizer is busy for a third of the time, and keeps up.",
        OLD_SGLANG,
        FEW_USERS,
        oddity=Cause("", (Work("detokenize", "batch_decode", 9),)),
    ),
]
