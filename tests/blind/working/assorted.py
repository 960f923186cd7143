"""Working situations on all three engines, several of them on cramped servers."""

from dataclasses import replace

from engines import Setup
from loads import Load, Stream
from plants import ONCE, During, Garbage, Knob, Neighbours, Quota, SlowDevice, SlowLink, Work
from setups import ASCEND_REPORTS, SGLANG_REPORTS, VLLM_REMOTE, VLLM_REPORTS, given
from situation import Cause, Situation

# To save starts, a cramped server has two low limits. A load that runs on it meets only one.
VLLM = Setup("vllm", "--max-num-batched-tokens 3072 --max-num-seqs 40")
VLLM_CRAMPED = given(VLLM, "--max-num-batched-tokens 112 --max-num-seqs 5")
DECODE_NODE = given(VLLM_REMOTE, "--max-num-batched-tokens 1536 --max-num-seqs 20")
SGLANG = Setup("sglang", "--chunked-prefill-size 3072 --max-running-requests 48", release="1.0.1")
SGLANG_CRAMPED = given(SGLANG, "--max-total-tokens 1450 --max-running-requests 7")
SGLANG_PAIR = replace(given(SGLANG, "--dp-size 2 --max-running-requests 3"), ranks=2)
ASCEND = Setup(
    "ascend", "--max-num-batched-tokens 1536 --cudagraph-capture-sizes 1 2 4 8 16", graphs="full"
)
# Its cache holds 20 blocks of 128 tokens.
ASCEND_CRAMPED = given(
    ASCEND, "--cudagraph-capture-sizes 1 2 4 8 --kv-cache-memory-bytes 2621440 --max-model-len 1024"
)
ASCEND_PAIR = Setup("ascend", "--max-num-seqs 6", graphs="full", ranks=2, is_async=False)

TUTORS = (Stream(18, (40, 130), (30, 46), clients=6, seed=201),)
CAPTIONS = (Stream(22, (50, 180), (14, 26), rate=5, start_s=0.1, seed=202),)
GRADERS = (Stream(40, (14, 44), (22, 34), clients=10, seed=203),)
BOOKS_AND_NOTES = (
    Stream(6, (1700, 2100), (3, 5), clients=1, think_s=0.25, seed=204),
    Stream(18, (20, 50), (7, 13), clients=3, think_s=0.3, seed=205),
)
TOOL_CALLS = Stream(30, (20, 60), (7, 12), clients=2, prefix=1500, seed=206)
HANDOFFS = (Stream(20, (260, 640), (20, 32), clients=4, seed=207),)
WRITERS = (Stream(15, (36, 110), (32, 46), clients=5, seed=208),)
TICKETS = (Stream(21, (380, 420), (24, 36), clients=7, seed=209),)
LOOKUPS = (Stream(44, (14, 40), (22, 30), rate=13, prefix=240, seed=210),)
LONE_USER = Stream(6, (60, 200), (22, 32), clients=1, seed=211)
CODERS = (Stream(12, (40, 120), (24, 36), clients=3, seed=212),)
TRANSLATORS = (Stream(24, (24, 64), (36, 48), clients=12, seed=213),)
MEMOS = (Stream(16, (470, 505), (38, 50), clients=8, seed=214),)
EDITORS = (Stream(16, (30, 90), (18, 28), clients=4, seed=215),)


def indexing(start_s: float) -> Load:
    """Five users' answers, and a job that sends one long prompt after another."""
    return (
        Stream(20, (30, 80), (18, 26), clients=5, seed=216),
        Stream(9, (1500, 1900), (1, 1), clients=1, start_s=start_s, think_s=0.08, seed=217),
    )


def waves(rate: float) -> Load:
    return tuple(
        Stream(10, (560, 880), (4, 8), rate=rate, start_s=2.9 * n, seed=218 + n) for n in range(2)
    )


def routed(first_to: int) -> Load:
    """Two groups of three clients. The second always goes to replica 1."""
    return (
        Stream(12, (40, 100), (26, 38), clients=3, replica=first_to, seed=220),
        Stream(12, (40, 100), (26, 38), clients=3, replica=1, start_s=0.13, seed=221),
    )


def host_work(site: str, function: str, ms: float, blocks: bool = False) -> Cause:
    return Cause("host_bound", (Work(site, function, ms, blocks),), function=function)


FAULTY = [
    Situation(
        "vllm-banned-phrases",
        VLLM_REPORTS + "issues/18767",
        "The device is little used, because the host looks for banned words in every step.",
        VLLM,
        TUTORS,
        (host_work("sample", "match_banned_phrases", 15),),
    ),
    Situation(
        "vllm-fractional-quota",
        VLLM_REPORTS + "pull/34462",
        "The engine wants more CPU time than its container's quota grants.",
        VLLM,
        TUTORS,
        (Cause("cpu_throttled", (Quota(0.09),)),),
    ),
    Situation(
        "vllm-images-on-the-loop",
        VLLM_REPORTS + "issues/49317",
        "Each request's images are processed on the API server's event loop.",
        VLLM,
        CAPTIONS,
        (Cause("frontend_bound", (Work("admit", "resize_images", 165),)),),
    ),
    Situation(
        "vllm-lazy-template",
        VLLM_REPORTS + "pull/30700",
        "The API server sets up its chat template on the first request, and the next ones wait.",
        VLLM,
        CAPTIONS,
        (
            Cause(
                "cold_start frontend_bound",
                (During(Work("admit", "load_chat_template", 2100, every_s=ONCE), 0),),
            ),
        ),
    ),
    Situation(
        "vllm-ten-for-five",
        VLLM_REPORTS + "issues/4252",
        "First tokens are late, because a benchmark sends more at once than the batch may hold.",
        VLLM,
        GRADERS,
        (Cause("queue_saturated", setup=VLLM_CRAMPED),),
    ),
    Situation(
        "vllm-notes-behind-books",
        VLLM_REPORTS + "issues/10774",
        "A long prompt takes the whole token budget for many steps, and short ones cannot begin.",
        VLLM,
        BOOKS_AND_NOTES,
        (Cause("token_budget_full", setup=VLLM_CRAMPED),),
    ),
    Situation(
        "vllm-hits-cease",
        VLLM_REPORTS + "issues/42948",
        "Turns that had their whole prefix from the cache begin to get none of it.",
        VLLM,
        (TOOL_CALLS,),
        (Cause("prefix_cache_drop", load=(replace(TOOL_CALLS, sharing=16),)),),
    ),
    Situation(
        "vllm-places-and-bookkeeping",
        VLLM_REPORTS + "pull/46112",
        "The core loops over the requests after each step, and half of the clients have no place.",
        VLLM,
        GRADERS,
        (Cause("queue_saturated", setup=VLLM_CRAMPED), host_work("between", "tally_outputs", 7)),
    ),
    Situation(
        "vllm-transfers-lag",
        SGLANG_REPORTS + "issues/5450",
        "A decode node's first transfers are quick, and the later ones slow.",
        DECODE_NODE,
        HANDOFFS,
        (Cause("kv_transfer_slow", (During(SlowLink(720), 1.3),)),),
    ),
    Situation(
        "vllm-processors-and-link",
        VLLM_REPORTS + "pull/12368",
        "Logits processors run one after another on a decode node, whose link is rather slow too.",
        DECODE_NODE,
        HANDOFFS,
        (host_work("sample", "run_processors", 23), Cause("kv_transfer_slow", (SlowLink(240),))),
    ),
    Situation(
        "sglang-tree-walks",
        SGLANG_REPORTS + "pull/14339",
        "To evict, the scheduler walks the whole radix tree before each decode step.",
        SGLANG,
        WRITERS,
        (host_work("schedule", "collect_leaves", 18),),
    ),
    Situation(
        "sglang-text-decoded-anew",
        SGLANG_REPORTS + "pull/13275",
        "The detokenizer decodes each answer from its beginning, and cannot keep the steps' pace.",
        SGLANG,
        WRITERS,
        (Cause("frontend_bound", (Work("detokenize", "decode_from_start", 50),)),),
    ),
    Situation(
        "sglang-live-heap",
        SGLANG_REPORTS + "pull/30693",
        "Full collections walk millions of live objects in the scheduler, and free none.",
        SGLANG,
        WRITERS,
        (Cause("gc_pause", (Garbage("schedule", 4_500_000, 0.3),)),),
    ),
    Situation(
        "sglang-shapes-not-warmed",
        VLLM_REPORTS + "issues/43009",
        "The warm-up missed two shapes, whose kernels are compiled in the midst of serving.",
        SGLANG,
        WRITERS,
        (
            Cause(
                "graph_compile engine_stall",
                (During(Work("forward", "jit_compile", 1150, every_s=0.8), 1.3, 3),),
            ),
        ),
    ),
    Situation(
        "sglang-answers-starve",
        SGLANG_REPORTS + "issues/32549",
        "There is nearly always a long prompt to prefill, so running answers hardly advance.",
        SGLANG,
        indexing(3.6),
        (Cause("prefill_stall", load=indexing(0.9)),),
    ),
    Situation(
        "sglang-pool-holds-three",
        VLLM_REPORTS + "issues/27073",
        "The cache stays near full. Here it has room for three whole requests of seven.",
        SGLANG,
        TICKETS,
        (Cause("kv_full", setup=SGLANG_CRAMPED),),
    ),
    Situation(
        "sglang-cheap-requests-queue",
        SGLANG_REPORTS + "issues/30160",
        "Requests with a cached prefix and a short answer queue at the limit on running ones.",
        SGLANG,
        LOOKUPS,
        (Cause("queue_saturated", setup=SGLANG_CRAMPED),),
    ),
    Situation(
        "sglang-idle-replica",
        SGLANG_REPORTS + "pull/15473",
        "The router sends everything to one replica, and nothing to the other.",
        SGLANG_PAIR,
        routed(first_to=0),
        (Cause("dp_imbalance", load=routed(first_to=1)),),
    ),
    Situation(
        "ascend-metadata-reads",
        ASCEND_REPORTS + "issues/15280",
        "The host blocks while it builds each step's metadata, and cannot launch ahead.",
        ASCEND,
        CODERS,
        (host_work("prepare", "build_indexer_metadata", 46, blocks=True),),
    ),
    Situation(
        "ascend-overlapping-bindings",
        ASCEND_REPORTS + "issues/8600",
        "Other services are bound to the same core as this one.",
        ASCEND,
        CODERS,
        (Cause("cpu_contention", (Neighbours(6),)),),
    ),
    Situation(
        "ascend-sends-in-lumps",
        VLLM_REPORTS + "pull/45502",
        "A client that should pace its requests releases them in two lumps.",
        ASCEND,
        waves(3.5),
        (Cause("arrival_burst", load=waves(250)),),
    ),
    Situation(
        "ascend-twelve-off-the-grid",
        ASCEND_REPORTS + "pull/16623",
        "The largest graph holds eight requests, so batches of nine to twelve run eagerly.",
        ASCEND,
        TRANSLATORS,
        (Cause("graph_miss", setup=ASCEND_CRAMPED),),
        plants=(Knob("launch_ms", 68),),
    ),
    Situation(
        "ascend-cache-at-its-limit",
        ASCEND_REPORTS + "issues/5859",
        "The cache is full, so some requests wait and others are preempted as their answers grow.",
        ASCEND,
        MEMOS,
        (Cause("kv_full kv_preemption", setup=ASCEND_CRAMPED),),
    ),
    Situation(
        "ascend-unlucky-cards",
        ASCEND_REPORTS + "issues/9295",
        "Some combinations of cards serve more slowly. Here the first card is the slow one.",
        ASCEND_PAIR,
        EDITORS,
        (Cause("slow_rank", (SlowDevice(1.75, rank=0),), rank=0),),
    ),
    Situation(
        "ascend-stops-and-resumes",
        VLLM_REPORTS + "issues/57429",
        "The device stops inside a step. Every answer has the same gap, and is normal around it.",
        ASCEND_PAIR,
        EDITORS,
        (Cause("engine_stall", (During(Knob("hang", "device"), 1.7, 2.4),)),),
    ),
    Situation(
        "ascend-long-reduce-and-template",
        ASCEND_REPORTS + "issues/10088",
        "One all-reduce is long in each step. Here a rank's host is late, and templates are slow.",
        ASCEND_PAIR,
        EDITORS,
        (
            Cause(
                "slow_rank host_bound",
                (Work("prepare", "wait_for_copy", 32, True, rank=1),),
                rank=1,
            ),
            Cause("frontend_bound", (Work("admit", "expand_template", 140),)),
        ),
    ),
]

HEALTHY = [
    Situation(
        "vllm-client-sets-the-cap",
        VLLM_REPORTS + "issues/7241",
        "The number of running requests never passes ten, which is all that the client sends.",
        VLLM,
        GRADERS,
    ),
    Situation(
        "vllm-captions",
        VLLM_REPORTS + "issues/31602",
        "Requests come after pauses of all lengths, and none waits long for its first token.",
        VLLM,
        CAPTIONS,
    ),
    Situation(
        "vllm-cached-within-budget",
        VLLM_REPORTS + "issues/8223",
        "Prompts are many times the token budget, but what the cache lacks of them fits in a step.",
        VLLM,
        (TOOL_CALLS,),
        oddity=Cause("", setup=VLLM_CRAMPED),
    ),
    Situation(
        "vllm-handoffs",
        ASCEND_REPORTS + "issues/5635",
        "Every request is seen to wait for remote blocks, which come at once.",
        DECODE_NODE,
        HANDOFFS,
    ),
    Situation(
        "sglang-writers",
        SGLANG_REPORTS + "issues/4626",
        "The time to a first token varies a little from one request to the next.",
        SGLANG,
        WRITERS,
    ),
    Situation(
        "sglang-brief-copies",
        SGLANG_REPORTS + "pull/28491",
        "A copy blocks the scheduler before each decode step, for under a millisecond.",
        SGLANG,
        WRITERS,
        oddity=Cause("", (Work("schedule", "copy_output_ids", 0.5, blocks=True),)),
    ),
    Situation(
        "sglang-pool-of-old-prompts",
        SGLANG_REPORTS + "issues/6778",
        "Finished requests fill a small pool, and are evicted as new ones need the room.",
        SGLANG,
        WRITERS,
        oddity=Cause("", setup=SGLANG_CRAMPED),
    ),
    Situation(
        "sglang-one-user-one-replica",
        SGLANG_REPORTS + "issues/32983",
        "A lone user's requests all go to the same replica, where they have nobody to wait for.",
        SGLANG_PAIR,
        (LONE_USER,),
        oddity=Cause("", load=(replace(LONE_USER, replica=0),)),
    ),
    Situation(
        "sglang-three-on-each",
        SGLANG_REPORTS + "issues/5808",
        "Two replicas of a small model serve three clients each.",
        SGLANG_PAIR,
        routed(first_to=0),
    ),
    Situation(
        "ascend-three-in-a-graph-of-four",
        ASCEND_REPORTS + "issues/1254",
        "No graph has the size of the batch, which is padded to the next one.",
        ASCEND,
        CODERS,
    ),
    Situation(
        "ascend-lengths-copied-in-time",
        ASCEND_REPORTS + "pull/8461",
        "The host waits for sequence lengths in each step, and is done before the device is.",
        ASCEND,
        CODERS,
        oddity=Cause("", (Work("prepare", "wait_for_lengths", 8, blocks=True),)),
    ),
    Situation(
        "ascend-editors",
        VLLM_REPORTS + "issues/689",
        "Two equal ranks serve a small model, with synchronous scheduling.",
        ASCEND_PAIR,
        EDITORS,
    ),
]
