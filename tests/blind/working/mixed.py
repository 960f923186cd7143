"""Working situations on all three engines, with servers and loads of their own."""

from dataclasses import replace

from engines import Setup
from loads import Load, Stream
from plants import Chips, During, Garbage, Knob, Neighbours, Quota, SlowDevice, SlowLink, Work
from setups import ASCEND_REPORTS, SGLANG_REPORTS, VLLM_REMOTE, VLLM_REPORTS, given
from situation import Cause, Situation

# To save starts, a tight server has two low limits. A load that runs on it meets only one.
VLLM = Setup("vllm", "--max-num-batched-tokens 4096 --max-num-seqs 32")
VLLM_TIGHT = given(VLLM, "--max-num-seqs 6 --num-gpu-blocks-override 48 --max-model-len 704")
REMOTE = given(VLLM_REMOTE, "--max-num-batched-tokens 1024 --max-num-seqs 24")
SGLANG = Setup("sglang", "--chunked-prefill-size 4096 --max-running-requests 40", release="1.0.1")
SGLANG_TIGHT = given(SGLANG, "--chunked-prefill-size 96 --max-running-requests 5")
SGLANG_DP2 = replace(given(SGLANG, "--dp-size 2 --max-running-requests 5"), ranks=2)
ASCEND = Setup(
    "ascend", "--max-num-batched-tokens 1024 --cudagraph-capture-sizes 1 2 4 8 12", graphs="full"
)
ASCEND_TIGHT = Setup(
    "ascend", "--max-num-batched-tokens 56 --cudagraph-capture-sizes 1 2 3", graphs="full"
)
ASCEND_TP2 = Setup("ascend", "--max-num-seqs 8", graphs="full", ranks=2)

SUPPORT = (Stream(20, (30, 96), (26, 42), clients=5, seed=101),)
STEADY = (Stream(22, (60, 220), (18, 34), rate=5, seed=102),)
CLASSROOM = (Stream(52, (16, 50), (19, 29), clients=13, seed=103),)
REPORTS = (Stream(12, (170, 215), (58, 78), clients=6, seed=104),)
REVIEWS = (Stream(16, (280, 330), (14, 24), clients=4, seed=105),)
RETRIEVAL = (Stream(17, (500, 900), (20, 32), rate=4, seed=106),)
ASSISTANTS = (Stream(16, (50, 140), (26, 40), clients=4, seed=107),)
QUERIES = (Stream(28, (20, 80), (10, 18), rate=5, seed=108),)
RUSH = (Stream(36, (16, 40), (22, 34), rate=9, seed=109),)
CONTRACTS = (Stream(15, (700, 1000), (8, 14), clients=3, seed=110),)
AGENTS = Stream(36, (30, 70), (6, 12), clients=3, prefix=1700, seed=111)
TEAM = (Stream(21, (30, 90), (28, 42), clients=7, seed=112),)
LATECOMERS = (
    Stream(4, (20, 50), (62, 76), clients=2, seed=113),
    Stream(8, (20, 50), (38, 50), clients=4, start_s=0.8, seed=114),
)
EXTRACTION = (Stream(18, (380, 620), (6, 12), clients=2, seed=115),)
ANALYSTS = (Stream(15, (24, 70), (30, 42), clients=5, seed=116),)


def uploads(start_s: float, think_s: float) -> Load:
    """Six users' short turns, and a few huge prompts."""
    return (
        Stream(30, (20, 60), (16, 24), clients=6, seed=117),
        Stream(6, (2900, 3400), (2, 2), clients=1, start_s=start_s, think_s=think_s, seed=118),
    )


def batch_jobs(rate: float) -> Load:
    return tuple(
        Stream(12, (450, 800), (3, 7), rate=rate, start_s=2.6 * n, seed=119 + n) for n in range(2)
    )


def tenants(second_on: int) -> Load:
    """Two large tenants and a small one, each tied to a replica."""
    return (
        Stream(20, (30, 80), (20, 32), clients=5, replica=0, seed=121),
        Stream(16, (30, 80), (20, 32), clients=4, replica=second_on, start_s=0.1, seed=122),
        Stream(4, (30, 80), (20, 32), clients=1, replica=1, seed=123),
    )


def in_function(site: str, function: str, ms: float, blocks: bool = False) -> Cause:
    return Cause("host_bound", (Work(site, function, ms, blocks),), function=function)


FAULTY = [
    Situation(
        "vllm-token-masks",
        VLLM_REPORTS + "issues/3567",
        "For guided output, the host builds a mask of allowed tokens in every step.",
        VLLM,
        SUPPORT,
        (in_function("sample", "mask_tokens", 21),),
    ),
    Situation(
        "vllm-kernel-for-each-size",
        VLLM_REPORTS + "issues/56684",
        "Several times, the forward pass waits for a kernel to be built for a new size.",
        VLLM,
        SUPPORT,
        (
            Cause(
                "graph_compile engine_stall",
                (During(Work("forward", "build_kernel", 950, blocks=True, every_s=0.9), 1.2, 4.6),),
            ),
        ),
    ),
    Situation(
        "vllm-crowded-core",
        VLLM_REPORTS + "issues/25818",
        "The engine's threads compete for a core with threads that never rest.",
        VLLM,
        SUPPORT,
        (Cause("cpu_contention", (Neighbours(8),)),),
    ),
    Situation(
        "vllm-logprob-texts",
        VLLM_REPORTS + "issues/4699",
        "Many log-probabilities slow the answers. Here the API server turns each into text.",
        VLLM,
        STEADY,
        (Cause("frontend_bound", (Work("detokenize", "convert_logprobs", 13),)),),
    ),
    Situation(
        "vllm-uploads-among-chats",
        VLLM_REPORTS + "pull/10235",
        "One tenant's huge prompts come during the others' chats, instead of after them.",
        VLLM,
        uploads(3.9, 0),
        (Cause("prefill_stall", load=uploads(0.9, 0.3)),),
    ),
    Situation(
        "vllm-jobs-at-once",
        VLLM_REPORTS + "issues/8086",
        "Twice, a job submits all its prompts in the same instant.",
        VLLM,
        batch_jobs(4.5),
        (Cause("arrival_burst", load=batch_jobs(300)),),
    ),
    Situation(
        "vllm-thirteen-for-six",
        VLLM_REPORTS + "issues/6801",
        "The sequence limit keeps the batch at under half of what the clients offer.",
        VLLM,
        CLASSROOM,
        (Cause("queue_saturated", setup=VLLM_TIGHT),),
    ),
    Situation(
        "vllm-recomputed-reports",
        VLLM_REPORTS + "issues/54644",
        "Long answers overflow the KV cache, and its victims are computed again.",
        VLLM,
        REPORTS,
        (Cause("kv_preemption kv_full", setup=VLLM_TIGHT),),
    ),
    Situation(
        "vllm-cache-and-processor",
        VLLM_REPORTS + "issues/4255",
        "Too few KV blocks keep the batch small, and a logits processor lengthens each step.",
        VLLM,
        REVIEWS,
        (Cause("kv_full kv_preemption", setup=VLLM_TIGHT), in_function("sample", "ban_words", 6)),
    ),
    Situation(
        "vllm-link-degrades",
        VLLM_REPORTS + "issues/50913",
        "A decode node's first tokens are late. Here its transfers turn slow after a second.",
        REMOTE,
        RETRIEVAL,
        (Cause("kv_transfer_slow", (During(SlowLink(1000), 1),)),),
    ),
    Situation(
        "vllm-descriptors-and-collections",
        VLLM_REPORTS + "pull/53333",
        "The worker computes each transfer's descriptors before the step, and the core collects.",
        REMOTE,
        RETRIEVAL,
        (
            Cause("kv_transfer_slow host_bound", (Work("load", "make_descriptors", 135),)),
            Cause("gc_pause", (Garbage("between", 2_000_000, 1.1),)),
        ),
    ),
    Situation(
        "sglang-cache-event-checks",
        SGLANG_REPORTS + "pull/30511",
        "Before each decode step the scheduler blocks on checks of a tiered cache.",
        SGLANG,
        ASSISTANTS,
        (in_function("schedule", "check_cache_events", 20, blocks=True),),
    ),
    Situation(
        "sglang-cpu-limit",
        VLLM_REPORTS + "issues/14538",
        "A container is short of CPU on a host with cores to spare. Here it has a quota.",
        SGLANG,
        ASSISTANTS,
        (Cause("cpu_throttled", (Quota(0.12),)),),
    ),
    Situation(
        "sglang-front-end-collections",
        SGLANG_REPORTS + "issues/30596",
        "Full collections of millions of objects keep stopping the tokenizer's process.",
        SGLANG,
        QUERIES,
        (Cause("gc_pause frontend_bound", (Garbage("admit", 5_000_000, 0.08),)),),
    ),
    Situation(
        "sglang-first-steps-compile",
        SGLANG_REPORTS + "issues/4773",
        "For its first two seconds of traffic, the server compiles one kernel after another.",
        SGLANG,
        QUERIES,
        (
            Cause(
                "cold_start graph_compile engine_stall",
                (During(Work("forward", "compile_gemm", 520, blocks=True, every_s=0.06), 0, 2),),
            ),
        ),
    ),
    Situation(
        "sglang-prefixes-scatter",
        SGLANG_REPORTS + "issues/21199",
        "First tokens are late behind a router. Here it begins to send uncached prefixes.",
        SGLANG,
        (AGENTS,),
        (Cause("prefix_cache_drop", load=(replace(AGENTS, sharing=18),)),),
    ),
    Situation(
        "sglang-growing-queue",
        SGLANG_REPORTS + "pull/7565",
        "Open traffic needs more running requests than are allowed, and the queue grows.",
        SGLANG,
        RUSH,
        (Cause("queue_saturated", setup=SGLANG_TIGHT),),
    ),
    Situation(
        "sglang-contracts-in-chunks",
        SGLANG_REPORTS + "issues/922",
        "Long prompts wait long for a first token. Here the chunks are a tenth of a prompt.",
        SGLANG,
        CONTRACTS,
        (Cause("token_budget_full", setup=SGLANG_TIGHT),),
    ),
    Situation(
        "sglang-tenants-on-one-replica",
        VLLM_REPORTS + "issues/36748",
        "Requests pile up on one replica, while the other has free places.",
        SGLANG_DP2,
        tenants(second_on=1),
        (Cause("dp_imbalance", load=tenants(second_on=0)),),
    ),
    Situation(
        "ascend-latecomers-leave-graphs",
        ASCEND_REPORTS + "issues/14440",
        "Decoding collapses above a certain batch size. Here that is the largest graph's.",
        ASCEND,
        LATECOMERS,
        (Cause("graph_miss", setup=ASCEND_TIGHT),),
        plants=(Knob("launch_ms", 62),),
    ),
    Situation(
        "ascend-extraction-in-chunks",
        VLLM_REPORTS + "issues/6150",
        "With chunked prefill, prompts take many steps and the throughput falls.",
        ASCEND,
        EXTRACTION,
        (Cause("token_budget_full", setup=ASCEND_TIGHT),),
    ),
    Situation(
        "ascend-hot-from-the-start",
        VLLM_REPORTS + "issues/3520",
        "A server has slowed after a long run. Here its clock is low for the whole session.",
        ASCEND,
        TEAM,
        (Cause("npu_throttled", (SlowDevice(1.5), Chips("throttle=4"))),),
    ),
    Situation(
        "ascend-slower-release",
        ASCEND_REPORTS + "issues/6371",
        "A new release is slower. Here its host work outlasts the device step that should hide it.",
        ASCEND,
        TEAM,
        (in_function("prepare", "update_attention", 50),),
    ),
    Situation(
        "ascend-worker-collections",
        VLLM_REPORTS + "pull/44363",
        "The worker collects a large heap again and again, and the device runs dry.",
        ASCEND,
        TEAM,
        (Cause("gc_pause", (Garbage("prepare", 4_000_000, 0.17),)),),
    ),
    Situation(
        "ascend-card-turns-slow",
        VLLM_REPORTS + "issues/25818",
        "One rank is long in its products, and the other in its all-reduces. It begins midway.",
        ASCEND_TP2,
        ANALYSTS,
        (Cause("slow_rank", (During(SlowDevice(2.1, rank=1), 1.5),), rank=1),),
    ),
    Situation(
        "ascend-late-launches-and-hang",
        VLLM_REPORTS + "issues/5792",
        "The first rank launches each step late, and once the second's device stops briefly.",
        ASCEND_TP2,
        ANALYSTS,
        (
            Cause("slow_rank host_bound", (Work("prepare", "pack_inputs", 54, rank=0),), rank=0),
            Cause("engine_stall", (During(Knob("hang", "device", rank=1), 2, 0.7),)),
        ),
    ),
]

HEALTHY = [
    Situation(
        "vllm-support-desk",
        VLLM_REPORTS + "issues/1555",
        "Five users stay far below every limit.",
        VLLM,
        SUPPORT,
    ),
    Situation(
        "vllm-steady-arrivals",
        VLLM_REPORTS + "issues/22970",
        "Latencies vary under Poisson traffic, as the lengths do.",
        VLLM,
        STEADY,
    ),
    Situation(
        "vllm-long-answers",
        VLLM_REPORTS + "issues/3561",
        "Six long answers grow side by side in an ample cache.",
        VLLM,
        REPORTS,
    ),
    Situation(
        "vllm-tight-but-enough",
        VLLM_REPORTS + "issues/2492",
        "The batch and the cache are both small, and the load just fits them.",
        VLLM,
        SUPPORT,
        oddity=Cause("", setup=VLLM_TIGHT),
    ),
    Situation(
        "vllm-prompt-transfers",
        VLLM_REPORTS + "issues/22454",
        "A decode node gets each long prompt's blocks without delay.",
        REMOTE,
        RETRIEVAL,
    ),
    Situation(
        "sglang-assistants",
        SGLANG_REPORTS + "pull/35017",
        "Short prefills go before four users' decoding, and starve nobody.",
        SGLANG,
        ASSISTANTS,
    ),
    Situation(
        "sglang-short-queries",
        SGLANG_REPORTS + "issues/8211",
        "Short requests come at random, with no long one ahead of them.",
        SGLANG,
        QUERIES,
    ),
    Situation(
        "sglang-rare-collections",
        SGLANG_REPORTS + "pull/9241",
        "The scheduler's heap is frozen, so its full collections are brief.",
        SGLANG,
        ASSISTANTS,
        oddity=Cause("", (Garbage("schedule", 250_000, 1.4),)),
    ),
    Situation(
        "sglang-tenants-apart",
        SGLANG_REPORTS + "pull/21699",
        "Each of two replicas is exactly full, and nobody waits.",
        SGLANG_DP2,
        tenants(second_on=1),
    ),
    Situation(
        "ascend-team",
        ASCEND_REPORTS + "pull/14673",
        "The sequence limit and the graphs cover all seven clients.",
        ASCEND,
        TEAM,
    ),
    Situation(
        "ascend-slow-tokenizer-keeps-up",
        VLLM_REPORTS + "pull/12287",
        "The API server spends a while on each prompt, which is little beside the answer.",
        ASCEND,
        TEAM,
        oddity=Cause("", (Work("admit", "render_prompt", 14),)),
    ),
    Situation(
        "ascend-overlapped-pair",
        ASCEND_REPORTS + "issues/7108",
        "Two equal ranks run graphs under asynchronous scheduling.",
        ASCEND_TP2,
        ANALYSTS,
    ),
]
