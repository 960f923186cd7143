"""The half to score once, at the end. Do not read it if you work on the diagnosis."""

from dataclasses import replace

from engines import Setup
from loads import Load, Stream
from plants import ONCE, Chips, During, Garbage, Knob, Neighbours, Quota, SlowDevice, SlowLink, Work
from setups import ASCEND_REPORTS, SGLANG_REPORTS, VLLM_REMOTE, VLLM_REPORTS, given
from situation import Cause, Situation

# To save starts, a lean server has two low limits. A load that runs on it meets only one.
VLLM = Setup("vllm", "--max-num-batched-tokens 3584 --max-num-seqs 30")
VLLM_LEAN = given(VLLM, "--max-num-seqs 8 --num-gpu-blocks-override 62 --max-model-len 832")
VLLM_POOLED = given(VLLM_REMOTE, "--max-num-batched-tokens 1792 --max-num-seqs 22")
SGLANG = Setup("sglang", "--chunked-prefill-size 3584 --max-running-requests 42", release="1.0.1")
SGLANG_LEAN = given(SGLANG, "--chunked-prefill-size 80 --max-running-requests 4")
SGLANG_DUO = replace(given(SGLANG, "--dp-size 2 --max-running-requests 4"), ranks=2)
ASCEND = Setup(
    "ascend", "--max-num-batched-tokens 1408 --cudagraph-capture-sizes 1 2 4 8 10", graphs="full"
)
# Its cache holds 21 blocks of 128 tokens.
ASCEND_LEAN = given(
    ASCEND, "--cudagraph-capture-sizes 1 2 4 5 --kv-cache-memory-bytes 2752512 --max-model-len 1024"
)
ASCEND_DUO = Setup("ascend", "--max-num-seqs 8", graphs="full", ranks=2, is_async=False)

CLERKS = (Stream(20, (28, 104), (28, 44), clients=5, seed=400),)
VOTERS = (Stream(45, (16, 52), (24, 36), clients=15, seed=401),)
SOLVERS = (Stream(14, (120, 200), (54, 78), clients=7, seed=402),)
CALLERS = (Stream(21, (50, 200), (18, 32), rate=4.6, seed=403),)
GLOSSARY = Stream(30, (20, 70), (8, 16), clients=3, prefix=1600, seed=404)
MANUALS = (Stream(20, (320, 720), (24, 36), clients=4, seed=405),)
TRAVELLERS = (Stream(16, (24, 72), (28, 44), clients=4, seed=420),)
ORDERS = (Stream(32, (14, 38), (20, 32), rate=8, seed=421),)
PATENTS = (Stream(14, (560, 920), (10, 18), clients=2, seed=422),)
DIALOGUES = Stream(32, (30, 90), (8, 14), clients=4, prefix=1250, seed=423)
PUPILS = (Stream(28, (16, 44), (22, 32), clients=7, seed=424),)
NURSES = (Stream(16, (36, 124), (26, 38), clients=4, seed=440),)
POETS = (Stream(16, (20, 56), (38, 52), clients=8, seed=441),)
DOSSIERS = (Stream(14, (600, 635), (30, 44), clients=7, seed=442),)
READERS = (Stream(18, (44, 150), (16, 30), rate=4.2, seed=443),)
AUDITORS = (Stream(12, (32, 96), (22, 32), clients=3, seed=444),)


def archives(start_s: float) -> Load:
    """Five users' turns, and one client that sends whole archives."""
    return (
        Stream(25, (24, 64), (18, 26), clients=5, seed=406),
        Stream(6, (2500, 3100), (2, 3), clients=1, start_s=start_s, think_s=0.12, seed=407),
    )


def ledgers(start_s: float) -> Load:
    """Six users' turns, and two clients that send long ledgers."""
    return (
        Stream(24, (20, 56), (20, 28), clients=6, seed=425),
        Stream(10, (1400, 1800), (1, 2), clients=2, start_s=start_s, think_s=0.3, seed=426),
    )


def crawl(rate: float) -> Load:
    return (Stream(22, (480, 840), (4, 8), rate=rate, start_s=0.4, seed=427),)


def offices(second_on: int) -> Load:
    """Two offices of four clients. The first always goes to replica 0."""
    return (
        Stream(16, (28, 88), (22, 34), clients=4, replica=0, seed=428),
        Stream(16, (28, 88), (22, 34), clients=4, replica=second_on, start_s=0.11, seed=429),
    )


def desks(second_on: int) -> Load:
    """Two clients on replica 0, and one more."""
    return (
        Stream(6, (24, 60), (44, 58), clients=2, replica=0, seed=430),
        Stream(3, (24, 60), (44, 58), clients=1, replica=second_on, start_s=0.2, seed=431),
    )


def slow_host(site: str, function: str, ms: float, blocks: bool = False) -> Cause:
    return Cause("host_bound", (Work(site, function, ms, blocks),), function=function)


def slow_front(site: str, function: str, ms: float) -> Cause:
    return Cause("frontend_bound", (Work(site, function, ms),))


def one_time(site: str, function: str, ms: float, at_s: float, blocks: bool = False) -> During:
    return During(Work(site, function, ms, blocks, every_s=ONCE), at_s)


FAULTY = [
    Situation(
        "vllm-voters-take-turns",
        VLLM_REPORTS + "issues/4853",
        "Answers take too long at some concurrency. Here fifteen clients share eight places.",
        VLLM,
        VOTERS,
        (Cause("queue_saturated", setup=VLLM_LEAN),),
    ),
    Situation(
        "vllm-solvers-preempted",
        VLLM_REPORTS + "pull/37307",
        "Requests are admitted that the cache cannot hold to their end, and are preempted.",
        VLLM,
        SOLVERS,
        (Cause("kv_preemption kv_full", setup=VLLM_LEAN),),
    ),
    Situation(
        "vllm-history-rebuilt",
        VLLM_REPORTS + "pull/47540",
        "For the penalties, the host rebuilds a matrix of all past tokens in every step.",
        VLLM,
        CLERKS,
        (slow_host("sample", "pad_output_history", 14),),
    ),
    Situation(
        "vllm-tokenizer-holds-the-loop",
        VLLM_REPORTS + "pull/26134",
        "A slow tokenizer handles each chat on the event loop, and delays the other requests.",
        VLLM,
        CALLERS,
        (slow_front("admit", "encode_conversation", 175),),
    ),
    Situation(
        "vllm-two-late-kernels",
        VLLM_REPORTS + "issues/49349",
        "Two kernels that the warm-up did not reach are compiled while users wait.",
        VLLM,
        CLERKS,
        (
            Cause(
                "graph_compile engine_stall",
                (
                    one_time("forward", "compile_conv", 850, 1.4),
                    one_time("forward", "compile_gather", 1050, 3.6),
                ),
            ),
        ),
    ),
    Situation(
        "vllm-clerks-throttled",
        VLLM_REPORTS + "issues/49460",
        "The pod uses up its CPU quota in each period, and decoding stands still until the next.",
        VLLM,
        CLERKS,
        (Cause("cpu_throttled", (Quota(0.1),)),),
    ),
    Situation(
        "vllm-archives-block-turns",
        VLLM_REPORTS + "issues/1026",
        "Every running answer stops while a long prompt is processed.",
        VLLM,
        archives(4.2),
        (Cause("prefill_stall", load=archives(0.9)),),
    ),
    Situation(
        "vllm-glossary-goes-cold",
        VLLM_REPORTS + "issues/52463",
        "After a change of routing, turns arrive whose prefix this server has never seen.",
        VLLM,
        (GLOSSARY,),
        (Cause("prefix_cache_drop", load=(replace(GLOSSARY, sharing=13),)),),
    ),
    Situation(
        "vllm-manuals-from-afar",
        VLLM_REPORTS + "issues/5557",
        "The documents' blocks are kept on an external device. Here it is slow to return them.",
        VLLM_POOLED,
        MANUALS,
        (Cause("kv_transfer_slow", (SlowLink(540),)),),
    ),
    Situation(
        "vllm-bulk-loads-and-token-bans",
        ASCEND_REPORTS + "issues/12234",
        "Each prompt's blocks are loaded in bulk before the step, and a processor bans tokens.",
        VLLM_POOLED,
        MANUALS,
        (
            Cause("kv_transfer_slow", (Work("load", "get_all_layers", 150, blocks=True),)),
            slow_host("sample", "ban_tokens", 5),
        ),
    ),
    Situation(
        "sglang-orders-back-up",
        SGLANG_REPORTS + "issues/30160",
        "The limit on running requests is below what the traffic needs, with memory to spare.",
        SGLANG,
        ORDERS,
        (Cause("queue_saturated", setup=SGLANG_LEAN),),
    ),
    Situation(
        "sglang-patents-in-scraps",
        VLLM_REPORTS + "issues/3130",
        "Small chunks add a step's overhead many times to each long prompt.",
        SGLANG,
        PATENTS,
        (Cause("token_budget_full", setup=SGLANG_LEAN),),
    ),
    Situation(
        "sglang-ledgers-go-first",
        SGLANG_REPORTS + "pull/14050",
        "Prefill batches follow one another, with few decode steps between them.",
        SGLANG,
        ledgers(3.8),
        (Cause("prefill_stall", load=ledgers(0.9)),),
    ),
    Situation(
        "sglang-clients-see-slower-tokens",
        SGLANG_REPORTS + "issues/23393",
        "Tokens reach the clients far more slowly than the scheduler makes them.",
        SGLANG,
        PUPILS,
        (slow_front("detokenize", "decode_in_python", 48),),
    ),
    Situation(
        "sglang-start-up-heap",
        SGLANG_REPORTS + "pull/31074",
        "The scheduler's heap was not frozen after the warm-up, and full collections scan it.",
        SGLANG,
        TRAVELLERS,
        (Cause("gc_pause", (Garbage("schedule", 3_800_000, 0.28),)),),
    ),
    Situation(
        "sglang-affinity-dropped",
        SGLANG_REPORTS + "pull/32195",
        "The router stops heeding the cache, and the later turns pay for a whole prefill.",
        SGLANG,
        (DIALOGUES,),
        (Cause("prefix_cache_drop", load=(replace(DIALOGUES, sharing=15),)),),
    ),
    Situation(
        "sglang-custom-processor",
        VLLM_REPORTS + "issues/1728",
        "A user's own logits processor runs in Python, and lowers the rate of tokens.",
        SGLANG,
        TRAVELLERS,
        (slow_host("sample", "suppress_foreign_script", 16),),
    ),
    Situation(
        "sglang-crawl-arrives-whole",
        VLLM_REPORTS + "issues/3096",
        "A crawler sends all its pages in an instant, where a steady rate would be no trouble.",
        SGLANG,
        crawl(4.2),
        (Cause("arrival_burst", load=crawl(220)),),
    ),
    Situation(
        "sglang-offices-share-a-replica",
        SGLANG_REPORTS + "pull/2170",
        "Routing by cache leaves one replica with all the requests, and half of them wait.",
        SGLANG_DUO,
        offices(second_on=1),
        (Cause("dp_imbalance", load=offices(second_on=0)),),
    ),
    Situation(
        "sglang-four-places-and-pickling",
        SGLANG_REPORTS + "issues/29367",
        "The one tokenizer process is slow with each request, and seven clients have four places.",
        SGLANG,
        PUPILS,
        (Cause("queue_saturated", setup=SGLANG_LEAN), slow_front("admit", "pickle_request", 55)),
    ),
    Situation(
        "ascend-poets-without-a-graph",
        ASCEND_REPORTS + "pull/5637",
        "The captured sizes were chosen wrongly. Here they end at five, and eight clients decode.",
        ASCEND,
        POETS,
        (Cause("graph_miss", setup=ASCEND_LEAN),),
        plants=(Knob("launch_ms", 54),),
    ),
    Situation(
        "ascend-dossiers-short-of-blocks",
        ASCEND_REPORTS + "pull/10742",
        "The device has too few KV blocks, so requests wait or are preempted and computed again.",
        ASCEND,
        DOSSIERS,
        (Cause("kv_full kv_preemption", setup=ASCEND_LEAN),),
    ),
    Situation(
        "ascend-worker-loses-its-core",
        ASCEND_REPORTS + "issues/3552",
        "Other processes take the core from the worker that feeds the device.",
        ASCEND,
        NURSES,
        (Cause("cpu_contention", (Neighbours(7),)),),
    ),
    Situation(
        "ascend-slower-than-its-rival",
        ASCEND_REPORTS + "issues/1621",
        "Another engine is much faster on the same cards. Here the host is slow to prepare steps.",
        ASCEND,
        NURSES,
        (slow_host("prepare", "fill_block_tables", 48),),
    ),
    Situation(
        "ascend-readers-meet-a-cold-server",
        VLLM_REPORTS + "pull/52740",
        "The prefill kernels were not warmed up, so the first requests wait for the compiler.",
        ASCEND,
        READERS,
        (
            Cause(
                "cold_start graph_compile engine_stall",
                (one_time("prepare", "compile_prefill_metadata", 1900, 0, blocks=True),),
            ),
        ),
    ),
    Situation(
        "ascend-pictures-before-the-queue",
        ASCEND_REPORTS + "issues/1427",
        "A vision model serves slowly. Here the API server is long over each request's picture.",
        ASCEND,
        READERS,
        (slow_front("admit", "normalize_picture", 200),),
    ),
    Situation(
        "ascend-low-clock-and-one-pause",
        ASCEND_REPORTS + "issues/362",
        "Tokens come slowly. Here the clock is lowered early on, and once a step blocks.",
        ASCEND,
        NURSES,
        (
            Cause(
                "npu_throttled", (During(SlowDevice(1.65), 0.8), During(Chips("throttle=4"), 0.8))
            ),
            Cause("engine_stall", (one_time("prepare", "grow_workspace", 650, 2.7, blocks=True),)),
        ),
    ),
    Situation(
        "ascend-auditors-wait-for-a-card",
        ASCEND_REPORTS + "issues/9295",
        "The speed depends on which cards are paired. Here the second is the slower.",
        ASCEND_DUO,
        AUDITORS,
        (Cause("slow_rank", (SlowDevice(1.6, rank=1),), rank=1),),
    ),
    Situation(
        "ascend-one-of-two-hangs",
        VLLM_REPORTS + "issues/45198",
        "A server with two ranks hangs in a step. Here one host stops, and later goes on.",
        ASCEND_DUO,
        AUDITORS,
        (Cause("engine_stall", (During(Knob("hang", "host", rank=1), 1.5, 1.9),)),),
    ),
    Situation(
        "ascend-straggler-and-late-kernel",
        VLLM_REPORTS + "pull/47540",
        "One rank's host work holds the other up in every step, and once a kernel is compiled.",
        ASCEND_DUO,
        AUDITORS,
        (
            Cause(
                "slow_rank host_bound", (Work("prepare", "count_past_tokens", 27, rank=0),), rank=0
            ),
            Cause(
                "graph_compile engine_stall",
                (one_time("prepare", "compile_slot_mapping", 700, 2.3, blocks=True),),
            ),
        ),
    ),
]

HEALTHY = [
    Situation(
        "vllm-clerks",
        VLLM_REPORTS + "issues/9540",
        "Five users' requests are served side by side, far within the limits.",
        VLLM,
        CLERKS,
    ),
    Situation(
        "vllm-voters-in-one-batch",
        VLLM_REPORTS + "issues/1707",
        "Fifteen clients send separate requests, and the engine batches them all.",
        VLLM,
        VOTERS,
    ),
    Situation(
        "vllm-callers",
        VLLM_REPORTS + "issues/4853",
        "Requests come at random, at a rate well below the server's capacity.",
        VLLM,
        CALLERS,
    ),
    Situation(
        "vllm-clerks-in-a-small-cache",
        VLLM_REPORTS + "issues/11805",
        "The cache is small enough to raise a fear of preemption, and the requests always fit.",
        VLLM,
        CLERKS,
        oddity=Cause("", setup=VLLM_LEAN),
    ),
    Situation(
        "vllm-cheap-processor",
        VLLM_REPORTS + "pull/1469",
        "A logits processor runs in Python in every step, for half a millisecond.",
        VLLM,
        CLERKS,
        oddity=Cause("", (Work("sample", "bias_four_tokens", 0.5),)),
    ),
    Situation(
        "vllm-quota-with-room",
        VLLM_REPORTS + "issues/9113",
        "The pod has a quota of less than one core, which is more than the engine needs.",
        VLLM,
        CLERKS,
        oddity=Cause("", (Quota(0.95),)),
    ),
    Situation(
        "vllm-manuals-close-by",
        VLLM_REPORTS + "pull/16625",
        "All prompts come from a shared pool, over a link that takes a few milliseconds.",
        VLLM_POOLED,
        MANUALS,
        oddity=Cause("", (SlowLink(5),)),
    ),
    Situation(
        "sglang-travellers",
        SGLANG_REPORTS + "pull/14050",
        "Prefills go before the decoding, and are too short and too few to disturb it.",
        SGLANG,
        TRAVELLERS,
    ),
    Situation(
        "sglang-travellers-at-both-limits",
        VLLM_REPORTS + "issues/1555",
        "Four clients fill the four places, and their prompts just fit the small chunks.",
        SGLANG,
        TRAVELLERS,
        oddity=Cause("", setup=SGLANG_LEAN),
    ),
    Situation(
        "sglang-dialogues-stay-cached",
        SGLANG_REPORTS + "issues/26611",
        "Every turn has a long system prompt, and finds it in the cache.",
        SGLANG,
        (Stream(12, (24, 64), (30, 42), clients=3, think_s=0.2, prefix=1250, seed=432),),
    ),
    Situation(
        "sglang-one-detokenizer-suffices",
        SGLANG_REPORTS + "issues/29366",
        "One process does all the detokenizing, and is idle for most of each step.",
        SGLANG,
        TRAVELLERS,
        oddity=Cause("", (Work("detokenize", "unpickle_outputs", 7.5),)),
    ),
    Situation(
        "sglang-long-single-answers",
        VLLM_REPORTS + "pull/818",
        "One user waits well over a second for each answer, nearly all of it in the model.",
        SGLANG,
        (Stream(3, (120, 380), (56, 72), clients=1, seed=433),),
    ),
    Situation(
        "sglang-an-office-on-each",
        SGLANG_REPORTS + "pull/2114",
        "The router keeps each office on a replica of its own, which it just fills.",
        SGLANG_DUO,
        offices(second_on=1),
    ),
    Situation(
        "sglang-desks-stay-together",
        SGLANG_REPORTS + "pull/26612",
        "Routing by prefix puts all three clients on one replica, which has room for them.",
        SGLANG_DUO,
        desks(second_on=1),
        oddity=Cause("", load=desks(second_on=0)),
    ),
    Situation(
        "ascend-nurses",
        ASCEND_REPORTS + "pull/6849",
        "Four users' decode steps all run in graphs.",
        ASCEND,
        NURSES,
    ),
    Situation(
        "ascend-readers",
        ASCEND_REPORTS + "pull/878",
        "Under light traffic, a step with a prefill is a little longer than the others.",
        ASCEND,
        READERS,
    ),
    Situation(
        "ascend-graphs-would-gain-nothing",
        ASCEND_REPORTS + "issues/7723",
        "The batch runs without a graph, and the device's own time sets the pace anyway.",
        ASCEND,
        POETS,
        oddity=Cause("", setup=ASCEND_LEAN),
    ),
    Situation(
        "ascend-tables-filled-ahead",
        ASCEND_REPORTS + "issues/5689",
        "Asynchronous scheduling hides a few milliseconds of host work in each step.",
        ASCEND,
        NURSES,
        oddity=Cause("", (Work("prepare", "gather_positions", 5),)),
    ),
    Situation(
        "ascend-brief-intake",
        VLLM_REPORTS + "pull/1628",
        "Each request holds the event loop for a moment, which no user notices.",
        ASCEND,
        READERS,
        oddity=Cause("", (Work("admit", "check_tool_schemas", 9),)),
    ),
    Situation(
        "ascend-auditors",
        ASCEND_REPORTS + "issues/9295",
        "The two cards are well matched, and serve three users.",
        ASCEND_DUO,
        AUDITORS,
    ),
]

SITUATIONS = FAULTY + HEALTHY
