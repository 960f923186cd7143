"""The working situations on vllm-ascend."""

from loads import Stream
from plants import ONCE, Chips, During, Knob, Neighbours, SlowDevice, Work
from setups import (
    ASCEND,
    ASCEND_EAGER,
    ASCEND_REPORTS,
    ASCEND_SMALL_GRAPHS,
    ASCEND_TP2,
    CHAT,
    CROWD,
    FEW_USERS,
    FOUR_USERS,
    LIGHT_TRAFFIC,
    TRAFFIC,
    VLLM_REPORTS,
)
from situation import Cause, Situation

FAULTY = [
    Situation(
        "ascend-slow-first-card",
        ASCEND_REPORTS + "issues/9512",
        "One particular card is slower than its peer, with normal readings.",
        ASCEND_TP2,
        LIGHT_TRAFFIC,
        (Cause("slow_rank", (SlowDevice(1.5, rank=0),), rank=0),),
    ),
    Situation(
        "ascend-first-request",
        ASCEND_REPORTS + "issues/7193",
        "The first request waits for the compiler.",
        ASCEND,
        LIGHT_TRAFFIC,
        (
            Cause(
                "cold_start graph_compile engine_stall",
                (During(Work("prepare", "compile_kernel", 2200, blocks=True, every_s=ONCE), 0),),
            ),
        ),
    ),
    Situation(
        "ascend-device-hang",
        ASCEND_REPORTS + "issues/8974",
        "The device stops making progress while the server still listens.",
        ASCEND,
        FEW_USERS,
        (Cause("engine_stall", (During(Knob("hang", "device"), 2.5, 1.7),)),),
    ),
    Situation(
        "ascend-shared-core",
        ASCEND_REPORTS + "issues/6966",
        "The worker that launches kernels shares its core with other busy processes.",
        ASCEND_EAGER,
        FOUR_USERS,
        (Cause("cpu_contention", (Neighbours(4),)),),
    ),
    Situation(
        "ascend-slow-card-and-hang",
        ASCEND_REPORTS + "issues/2245",
        "One card is somewhat slower, and once the other rank hangs for two seconds.",
        ASCEND_TP2,
        FOUR_USERS,
        (
            Cause("slow_rank", (SlowDevice(1.15, rank=1),), rank=1),
            Cause("engine_stall", (During(Knob("hang", "host", rank=0), 2, 2.2),)),
        ),
    ),
    Situation(
        "ascend-eager-launches",
        ASCEND_REPORTS + "issues/9404",
        "Without graphs, launching a step's kernels takes longer than running them.",
        ASCEND,
        FOUR_USERS,
        (Cause("host_bound", setup=ASCEND_EAGER),),
        plants=(Knob("launch_ms", 46),),
    ),
    Situation(
        "ascend-batch-beyond-graphs",
        ASCEND_REPORTS + "issues/16049",
        "The batch is larger than the largest captured graph.",
        ASCEND,
        CROWD,
        (Cause("graph_miss", setup=ASCEND_SMALL_GRAPHS),),
        plants=(Knob("launch_ms", 50),),
    ),
    Situation(
        "ascend-late-host",
        ASCEND_REPORTS + "issues/11967",
        "One rank's host is late with each step, so the other's device waits.",
        ASCEND_TP2,
        FOUR_USERS,
        (Cause("slow_rank host_bound", (Work("prepare", "build_metadata", 18, rank=1),), rank=1),),
    ),
    Situation(
        "ascend-slow-sampling",
        VLLM_REPORTS + "issues/3567",
        "A logits processor outlasts the model, and lies between the step's two device events.",
        ASCEND,
        FOUR_USERS,
        (Cause("host_bound", (Work("sample", "penalize", 55),), function="penalize"),),
    ),
    Situation(
        "ascend-lowered-clock",
        ASCEND_REPORTS + "issues/9512",
        "The service slows after a while. Here the reason is a lowered clock.",
        ASCEND,
        CHAT,
        (Cause("npu_throttled", (During(SlowDevice(1.5), 2), During(Chips("throttle=4"), 2))),),
    ),
    Situation(
        "ascend-recompilation",
        ASCEND_REPORTS + "issues/14324",
        "New shapes make a kernel compile twice while serving.",
        ASCEND,
        TRAFFIC,
        (
            Cause(
                "graph_compile engine_stall",
                (
                    During(
                        Work("prepare", "compile_kernel", 800, blocks=True, every_s=1.5), 1.3, 3.2
                    ),
                ),
            ),
        ),
    ),
]

HEALTHY = [
    Situation(
        "ascend-two-ranks",
        ASCEND_REPORTS + "issues/8126",
        "Two equal ranks with a slow model serve light traffic.",
        ASCEND_TP2,
        (Stream(12, (30, 110), (14, 24), rate=2.5),),
        plants=(Knob("device_ms", 70),),
    ),
    Situation(
        "ascend-hidden-host-work",
        ASCEND_REPORTS + "issues/4120",
        "The host prepares each step at length, while the device still runs the one before.",
        ASCEND,
        FEW_USERS,
        oddity=Cause("", (Work("prepare", "build_metadata", 6),)),
    ),
    Situation(
        "ascend-missed-graphs-hidden",
        ASCEND_REPORTS + "issues/6972",
        "Most batches are too large for the graphs, but the device hides the launches.",
        ASCEND,
        CHAT,
        oddity=Cause("", setup=ASCEND_SMALL_GRAPHS),
    ),
    Situation(
        "ascend-graphs",
        ASCEND_REPORTS + "pull/878",
        "Decoding runs in full graphs under asynchronous scheduling.",
        ASCEND,
        CHAT,
    ),
    Situation(
        "ascend-eager-hidden",
        ASCEND_REPORTS + "issues/5124",
        "There are no graphs, but the device hides the launches.",
        ASCEND,
        FOUR_USERS,
        oddity=Cause("", setup=ASCEND_EAGER),
    ),
    Situation(
        "ascend-harmless-errors",
        ASCEND_REPORTS + "issues/1903",
        "A card's readings look wrong. Here they are errors on a link that one rank never uses.",
        ASCEND,
        TRAFFIC,
        oddity=Cause("", (Chips("hccs_errors=3 ecc=2"),)),
    ),
]
