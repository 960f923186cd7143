"""Working situations on all three engines, with many healthy oddities."""

from dataclasses import replace

from engines import Setup
from loads import Load, Stream
from plants import (
    ONCE,
    Chips,
    During,
    Garbage,
    Knob,
    Neighbours,
    Quota,
    SlowDevice,
    SlowLink,
    Work,
)
from setups import ASCEND_REPORTS, SGLANG_REPORTS, VLLM_REMOTE, VLLM_REPORTS, given
from situation import Cause, Situation

# To save starts, a narrow server has two low limits. A load that runs on it meets only one.
VLLM = Setup("vllm", "--max-num-batched-tokens 2560 --max-num-seqs 36")
VLLM_NARROW = given(VLLM, "--max-num-seqs 7 --num-gpu-blocks-override 56 --max-model-len 768")
VLLM_DECODER = given(VLLM_REMOTE, "--max-num-batched-tokens 1280 --max-num-seqs 28")
SGLANG = Setup("sglang", "--chunked-prefill-size 2560 --max-running-requests 44", release="1.0.1")
SGLANG_NARROW = given(SGLANG, "--max-total-tokens 1200 --max-running-requests 6")
SGLANG_TWINS = replace(given(SGLANG, "--dp-size 2 --max-running-requests 6"), ranks=2)
ASCEND = Setup(
    "ascend", "--max-num-batched-tokens 1280 --cudagraph-capture-sizes 1 2 4 6 8 12", graphs="full"
)
ASCEND_NARROW = Setup(
    "ascend", "--max-num-batched-tokens 80 --cudagraph-capture-sizes 1 2 4 6", graphs="full"
)
ASCEND_TWINS = Setup("ascend", "--max-num-seqs 7", graphs="full", ranks=2)

FORMS = (Stream(21, (24, 100), (30, 44), clients=7, seed=300),)
SHOPPERS = (Stream(44, (18, 56), (24, 40), rate=13, seed=301),)
PROOFS = (Stream(12, (130, 300), (48, 80), clients=6, seed=302),)
RECEIPTS = (Stream(20, (70, 190), (20, 36), rate=4.5, seed=303),)
BRIEFINGS = (Stream(20, (300, 760), (22, 34), clients=5, seed=304),)
PLAYBOOK = Stream(28, (24, 80), (10, 18), clients=4, prefix=1300, seed=305)
REPLIES = (Stream(12, (36, 120), (32, 44), clients=4, seed=310),)
QUIZZES = (Stream(33, (12, 48), (22, 36), clients=11, seed=311),)
INVOICES = (Stream(15, (350, 430), (22, 36), clients=5, seed=312),)
PHOTOS = (Stream(19, (40, 140), (16, 30), rate=4, seed=313),)
HANDBOOK = (Stream(16, (16, 40), (26, 38), clients=4, prefix=640, seed=314),)
DRAFTS = (Stream(15, (30, 110), (30, 42), clients=5, seed=330),)
STORIES = (Stream(18, (16, 44), (42, 56), clients=9, seed=331),)
FILINGS = (Stream(15, (520, 860), (8, 14), clients=3, seed=332),)
VISITORS = (Stream(17, (40, 160), (18, 32), rate=3.8, seed=333),)
PLANNERS = (Stream(12, (28, 84), (28, 40), clients=4, seed=334),)


def nightly_job(rate: float) -> Load:
    """A trickle of questions, and a job of long prompts."""
    return (
        Stream(7, (30, 90), (10, 18), rate=1.7, seed=306),
        Stream(20, (520, 820), (4, 9), rate=rate, start_s=1.1, seed=307),
    )


def transcripts(start_s: float) -> Load:
    """Four users' answers, and one client that sends long transcripts."""
    return (
        Stream(16, (24, 72), (22, 32), clients=4, seed=315),
        Stream(6, (2000, 2500), (2, 3), clients=1, start_s=start_s, think_s=0.12, seed=316),
    )


def teams(second_on: int) -> Load:
    """Two teams of five clients and a lone client, each tied to a replica."""
    return (
        Stream(15, (24, 76), (24, 38), clients=5, replica=1, seed=317),
        Stream(15, (24, 76), (24, 38), clients=5, replica=second_on, start_s=0.07, seed=318),
        Stream(3, (24, 76), (24, 38), clients=1, replica=0, start_s=0.3, seed=319),
    )


def four_authors(last_on: int) -> Load:
    return tuple(
        Stream(3, (30, 70), (50, 64), clients=1, start_s=0.23 * n, replica=replica, seed=320 + n)
        for n, replica in enumerate((0, 1, 0, last_on))
    )


def attachments(start_s: float) -> Load:
    """Four users' answers, and one client that sends long attachments."""
    return (
        Stream(16, (20, 60), (20, 28), clients=4, seed=335),
        Stream(6, (760, 880), (2, 2), clients=1, start_s=start_s, think_s=0.15, seed=336),
    )


def on_host(site: str, function: str, ms: float, blocks: bool = False) -> Cause:
    return Cause("host_bound", (Work(site, function, ms, blocks),), function=function)


def once(site: str, function: str, ms: float, at_s: float, blocks: bool = False) -> During:
    return During(Work(site, function, ms, blocks, every_s=ONCE), at_s)


SLOW_LINK = Cause("kv_transfer_slow", (SlowLink(380),))
SIX_PLACES = Cause("queue_saturated", setup=SGLANG_NARROW)

FAULTY = [
    Situation(
        "vllm-shoppers-pending",
        VLLM_REPORTS + "issues/13508",
        "Few requests run and many are pending. Here the batch has too few places for the traffic.",
        VLLM,
        SHOPPERS,
        (Cause("queue_saturated", setup=VLLM_NARROW),),
    ),
    Situation(
        "vllm-proofs-evicted",
        VLLM_REPORTS + "pull/42827",
        "The KV cache runs out as long answers grow, and evicted requests lose their work.",
        VLLM,
        PROOFS,
        (Cause("kv_preemption kv_full", setup=VLLM_NARROW),),
    ),
    Situation(
        "vllm-bitmask-staging",
        VLLM_REPORTS + "issues/49013",
        "After an upgrade, the host stages the grammar's bitmask slowly in every step.",
        VLLM,
        FORMS,
        (on_host("sample", "stage_grammar_bitmask", 19),),
    ),
    Situation(
        "vllm-pod-short-of-cpu",
        VLLM_REPORTS + "issues/9113",
        "Tokens come slowly, because the engine wants more CPU than its pod was given.",
        VLLM,
        FORMS,
        (Cause("cpu_throttled", (Quota(0.11),)),),
    ),
    Situation(
        "vllm-adapter-loads",
        VLLM_REPORTS + "issues/8559",
        "The first step with a new adapter takes very long, and every running answer waits.",
        VLLM,
        FORMS,
        (Cause("engine_stall", (once("prepare", "read_adapter", 1400, 1.9, blocks=True),)),),
    ),
    Situation(
        "vllm-receipts-decoded-inline",
        VLLM_REPORTS + "pull/34789",
        "The API server decodes and transforms each request's scan on its event loop.",
        VLLM,
        RECEIPTS,
        (Cause("frontend_bound", (Work("admit", "transform_scan", 185),)),),
    ),
    Situation(
        "vllm-job-all-at-once",
        VLLM_REPORTS + "issues/3096",
        "A job sends its prompts almost at once, and they wait their turn for a first token.",
        VLLM,
        nightly_job(4),
        (Cause("arrival_burst", load=nightly_job(160)),),
    ),
    Situation(
        "vllm-playbook-misses",
        ASCEND_REPORTS + "issues/12041",
        "The prefix cache should serve most of each prompt. Here it stops doing so midway.",
        VLLM,
        (PLAYBOOK,),
        (Cause("prefix_cache_drop", load=(replace(PLAYBOOK, sharing=12),)),),
    ),
    Situation(
        "vllm-blocks-take-the-slow-path",
        VLLM_REPORTS + "issues/34054",
        "The blocks from the prefill node miss the fast link, so every transfer is long.",
        VLLM_DECODER,
        BRIEFINGS,
        (SLOW_LINK,),
    ),
    Situation(
        "vllm-slow-text-and-slow-path",
        VLLM_REPORTS + "pull/15137",
        "A decode node's detokenizer cannot keep the steps' pace, and its transfers are long too.",
        VLLM_DECODER,
        BRIEFINGS,
        (Cause("frontend_bound", (Work("detokenize", "step_slow_tokenizer", 11),)), SLOW_LINK),
    ),
    Situation(
        "sglang-clamped-places",
        SGLANG_REPORTS + "pull/27399",
        "The limit on running requests is lower than was meant, and nearly half the clients wait.",
        SGLANG,
        QUIZZES,
        (SIX_PLACES,),
    ),
    Situation(
        "sglang-places-and-late-kernel",
        SGLANG_REPORTS + "issues/30294",
        "The batch stays at its ceiling while requests queue, and once a kernel is compiled.",
        SGLANG,
        QUIZZES,
        (
            SIX_PLACES,
            Cause("graph_compile engine_stall", (once("forward", "tune_matmul", 750, 2.1),)),
        ),
    ),
    Situation(
        "sglang-invoices-outgrow-pool",
        SGLANG_REPORTS + "issues/4184",
        "The pool is out of room. Here it holds only two or three of five long requests.",
        SGLANG,
        INVOICES,
        (Cause("kv_full kv_preemption", setup=SGLANG_NARROW),),
    ),
    Situation(
        "sglang-transcripts-cut-in",
        SGLANG_REPORTS + "pull/31395",
        "One long prefill follows another, and each stops the decoding for a third of a second.",
        SGLANG,
        transcripts(4.1),
        (Cause("prefill_stall", load=transcripts(1)),),
    ),
    Situation(
        "sglang-photos-on-the-loop",
        SGLANG_REPORTS + "pull/27105",
        "The image processor runs on the tokenizer manager's loop, which streams nothing then.",
        SGLANG,
        PHOTOS,
        (Cause("frontend_bound", (Work("admit", "patchify_photos", 215),)),),
    ),
    Situation(
        "sglang-bubbles-between-steps",
        SGLANG_REPORTS + "pull/16194",
        "The scheduler's work between decode steps leaves the device idle.",
        SGLANG,
        REPLIES,
        (on_host("schedule", "arrange_next_batch", 13),),
    ),
    Situation(
        "sglang-leaked-objects",
        SGLANG_REPORTS + "pull/28067",
        "A leak has grown the scheduler's heap, and each full collection stops the batch.",
        SGLANG,
        REPLIES,
        (Cause("gc_pause", (Garbage("schedule", 4_200_000, 0.24),)),),
    ),
    Situation(
        "sglang-wrong-affinity",
        SGLANG_REPORTS + "pull/11389",
        "A wrong affinity binds the server to a core that other busy processes use.",
        SGLANG,
        REPLIES,
        (Cause("cpu_contention", (Neighbours(7),)),),
    ),
    Situation(
        "sglang-biased-balancer",
        VLLM_REPORTS + "pull/47420",
        "The balancer favours one replica, where ten of eleven clients share six places.",
        SGLANG_TWINS,
        teams(second_on=0),
        (Cause("dp_imbalance", load=teams(second_on=1)),),
    ),
    Situation(
        "ascend-stories-above-the-ceiling",
        ASCEND_REPORTS + "pull/16970",
        "The graphs end at six requests, so nine clients' steps are launched kernel by kernel.",
        ASCEND,
        STORIES,
        (Cause("graph_miss", setup=ASCEND_NARROW),),
        plants=(Knob("launch_ms", 57),),
    ),
    Situation(
        "ascend-filings-in-slivers",
        VLLM_REPORTS + "issues/3130",
        "Each prompt is cut into many chunks, and pays a step's fixed cost for every one.",
        ASCEND,
        FILINGS,
        (Cause("token_budget_full", setup=ASCEND_NARROW),),
    ),
    Situation(
        "ascend-attachments-among-answers",
        ASCEND_REPORTS + "issues/3773",
        "Tokens come more slowly when other requests' long prompts share the steps.",
        ASCEND,
        attachments(4.3),
        (Cause("prefill_stall", load=attachments(1)),),
        plants=(Knob("token_us", 400),),
    ),
    Situation(
        "ascend-top-k-filter",
        ASCEND_REPORTS + "pull/1107",
        "With top-k and top-p, sampling outlasts the model. Here that time is the host's.",
        ASCEND,
        DRAFTS,
        (on_host("sample", "filter_top_k", 47),),
    ),
    Situation(
        "ascend-event-never-comes",
        ASCEND_REPORTS + "pull/4233",
        "Under asynchronous scheduling the device hangs on an event. Here it recovers.",
        ASCEND,
        DRAFTS,
        (Cause("engine_stall", (During(Knob("hang", "device"), 1.6, 1.5),)),),
    ),
    Situation(
        "ascend-low-clock-and-slow-intake",
        ASCEND_REPORTS + "issues/506",
        "A server is slower than it should be. Here its clock is low, and its front end is slow.",
        ASCEND,
        DRAFTS,
        (
            Cause("npu_throttled", (SlowDevice(1.45), Chips("throttle=4"))),
            Cause("frontend_bound", (Work("admit", "validate_messages", 85),)),
        ),
    ),
    Situation(
        "ascend-cold-first-prompt",
        ASCEND_REPORTS + "issues/14399",
        "The first prompt after a start takes seconds, and the next ones queue behind it.",
        ASCEND,
        VISITORS,
        (
            Cause(
                "cold_start graph_compile engine_stall",
                (once("prepare", "build_operators", 2400, 0),),
            ),
        ),
    ),
    Situation(
        "ascend-synchronous-copy",
        ASCEND_REPORTS + "pull/8766",
        "Both ranks wait for a synchronous copy in each step, so the devices get their work late.",
        ASCEND_TWINS,
        PLANNERS,
        (on_host("prepare", "copy_accepted_counts", 43, blocks=True),),
    ),
    Situation(
        "ascend-all-reduce-swells",
        VLLM_REPORTS + "issues/2485",
        "The all-reduce suddenly takes much of each step. Here the second card has turned slow.",
        ASCEND_TWINS,
        PLANNERS,
        (Cause("slow_rank", (During(SlowDevice(1.8, rank=1), 0.9),), rank=1),),
    ),
]

HEALTHY = [
    Situation(
        "vllm-forms",
        VLLM_REPORTS + "issues/13412",
        "A benchmark holds its concurrency at seven, and the server has room for many more.",
        VLLM,
        FORMS,
    ),
    Situation(
        "vllm-shoppers-served",
        VLLM_REPORTS + "issues/3096",
        "Requests come quickly, at a rate that the server can sustain.",
        VLLM,
        SHOPPERS,
    ),
    Situation(
        "vllm-seven-in-seven",
        VLLM_REPORTS + "issues/10517",
        "The cache holds little more than one request of the greatest length, but all are short.",
        VLLM,
        FORMS,
        oddity=Cause("", setup=VLLM_NARROW),
    ),
    Situation(
        "vllm-light-bookkeeping",
        VLLM_REPORTS + "pull/51333",
        "The scheduler registers the same blocks anew in each step, which takes very little time.",
        VLLM,
        FORMS,
        oddity=Cause("", (Work("schedule", "register_tail_blocks", 0.4),)),
    ),
    Situation(
        "vllm-short-prompts-on-the-loop",
        VLLM_REPORTS + "pull/27407",
        "Prompts are tokenized on the event loop, and are too short for that to matter.",
        VLLM,
        RECEIPTS,
        oddity=Cause("", (Work("admit", "tokenize_inline", 7),)),
    ),
    Situation(
        "vllm-playbook-hits",
        VLLM_REPORTS + "issues/7883",
        "Four clients' prompts exceed the token budget together, but nearly all of each is cached.",
        VLLM,
        (PLAYBOOK,),
    ),
    Situation(
        "vllm-extra-copy-within-a-step",
        VLLM_REPORTS + "pull/53554",
        "Remote blocks pass through a host buffer, and still arrive within a step.",
        VLLM_DECODER,
        BRIEFINGS,
        oddity=Cause("", (SlowLink(8),)),
    ),
    Situation(
        "sglang-spins-while-idle",
        SGLANG_REPORTS + "issues/9863",
        "The scheduler keeps a core busy between one user's requests, and answers each at once.",
        SGLANG,
        (Stream(5, (40, 180), (20, 30), clients=1, think_s=0.55, seed=324),),
    ),
    Situation(
        "sglang-replies",
        SGLANG_REPORTS + "issues/8764",
        "Small prompts flow smoothly, with no large one among them.",
        SGLANG,
        REPLIES,
    ),
    Situation(
        "sglang-queued-for-a-step",
        SGLANG_REPORTS + "issues/24140",
        "A request is sometimes seen in the queue, where it waits only for the step in flight.",
        SGLANG,
        PHOTOS,
    ),
    Situation(
        "sglang-handbook-fills-pool",
        SGLANG_REPORTS + "issues/14972",
        "The pool's usage is always high, because of a shared prefix, and nothing is retracted.",
        SGLANG,
        HANDBOOK,
        oddity=Cause("", setup=SGLANG_NARROW),
    ),
    Situation(
        "sglang-detokenizer-has-slack",
        SGLANG_REPORTS + "pull/9970",
        "The only detokenizer works on every step's output, and is done long before the next.",
        SGLANG,
        REPLIES,
        oddity=Cause("", (Work("detokenize", "join_pieces", 6),)),
    ),
    Situation(
        "sglang-teams-in-balance",
        SGLANG_REPORTS + "pull/16110",
        "Two replicas serve five and six clients, and each has a place for all of its own.",
        SGLANG_TWINS,
        teams(second_on=0),
    ),
    Situation(
        "sglang-three-and-one",
        SGLANG_REPORTS + "pull/15617",
        "Chance puts three of four clients on one replica, which has places to spare.",
        SGLANG_TWINS,
        four_authors(last_on=1),
        oddity=Cause("", load=four_authors(last_on=0)),
    ),
    Situation(
        "ascend-drafts",
        ASCEND_REPORTS + "pull/15997",
        "Only a few sizes of graph are captured, and they cover the load.",
        ASCEND,
        DRAFTS,
    ),
    Situation(
        "ascend-nothing-to-reuse",
        ASCEND_REPORTS + "issues/2304",
        "The prefix cache has no hits, because the short prompts have nothing in common.",
        ASCEND,
        VISITORS,
    ),
    Situation(
        "ascend-upload-behind-the-device",
        ASCEND_REPORTS + "pull/6267",
        "The host waits for an upload in each step, while the device is still busy.",
        ASCEND,
        DRAFTS,
        oddity=Cause("", (Work("prepare", "upload_expert_map", 7, blocks=True),)),
    ),
    Situation(
        "ascend-few-graphs-cheap-launches",
        ASCEND_REPORTS + "issues/1168",
        "The batch has no graph, but its launches take far less time than its kernels.",
        ASCEND,
        STORIES,
        oddity=Cause("", setup=ASCEND_NARROW),
    ),
    Situation(
        "ascend-warmed-kernels",
        ASCEND_REPORTS + "pull/13327",
        "The kernels were compiled at the start, so the first step is only a little longer.",
        ASCEND,
        VISITORS,
        oddity=Cause("", (once("prepare", "open_kernel_cache", 70, 0, blocks=True),)),
    ),
    Situation(
        "ascend-planners",
        ASCEND_REPORTS + "issues/770",
        "Two equal cards serve four users, and neither waits for the other.",
        ASCEND_TWINS,
        PLANNERS,
    ),
]
