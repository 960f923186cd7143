"""The servers and loads that situations share, so that few starts and runs serve them all."""

import json
from dataclasses import replace

from engines import Setup
from loads import Stream

VLLM_REPORTS = "https://github.com/vllm-project/vllm/"
ASCEND_REPORTS = "https://github.com/vllm-project/vllm-ascend/"
SGLANG_REPORTS = "https://github.com/sgl-project/sglang/"


def given(setup: Setup, options: str) -> Setup:
    """A later option overrides an earlier one."""
    return replace(setup, options=f"{setup.options} {options}")


CONNECTOR = {
    "kv_connector": "RemoteCache",
    "kv_connector_module_path": "remote_cache",
    "kv_role": "kv_consumer",
}

VLLM = Setup("vllm", "--max-num-batched-tokens 2048 --max-num-seqs 48")
VLLM_TP2 = replace(VLLM, ranks=2)
VLLM_BUDGET_64 = given(VLLM, "--max-num-batched-tokens 64")
VLLM_4_SEQUENCES = given(VLLM, "--max-num-seqs 4")
VLLM_SMALL_CACHE = given(VLLM, "--num-gpu-blocks-override 66 --max-model-len 1024")
VLLM_REMOTE = given(VLLM, "--kv-transfer-config " + json.dumps(CONNECTOR, separators=(",", ":")))

SGLANG = Setup("sglang", "--chunked-prefill-size 2048", release="1.0.1")
SGLANG_3_SEQUENCES = given(SGLANG, "--max-running-requests 3")
SGLANG_DP2 = replace(given(SGLANG, "--dp-size 2 --max-running-requests 4"), ranks=2)
OLD_SGLANG = Setup("sglang", "--chunked-prefill-size 2048", release="0.5.9")
OLD_SGLANG_CHUNK_48 = given(OLD_SGLANG, "--chunked-prefill-size 48")
OLD_SGLANG_SMALL_CACHE = given(OLD_SGLANG, "--max-total-tokens 900 --schedule-conservativeness 0.1")

ASCEND = Setup("ascend", "--cudagraph-capture-sizes 1 2 4 8 16", graphs="full")
ASCEND_SMALL_GRAPHS = Setup("ascend", "--cudagraph-capture-sizes 1 2 4", graphs="full")
ASCEND_EAGER = Setup("ascend", graphs="eager")
ASCEND_TP2 = Setup("ascend", graphs="full", ranks=2, is_async=False)

CHAT = (Stream(30, (30, 120), (24, 44), clients=6),)
FEW_USERS = (Stream(12, (20, 90), (36, 60), clients=3, seed=1),)
FOUR_USERS = (Stream(20, (16, 48), (26, 42), clients=4, seed=2),)
CROWD = (Stream(32, (20, 70), (20, 36), clients=8, seed=3),)
TRAFFIC = (Stream(30, (30, 150), (20, 44), rate=6, seed=4),)
LIGHT_TRAFFIC = (Stream(16, (30, 110), (24, 48), rate=3, seed=5),)
DOCUMENTS = (Stream(20, (340, 440), (16, 28), clients=4, seed=6),)
SUMMARIES = (Stream(18, (300, 600), (12, 24), rate=3.5, seed=7),)
ESSAYS = (Stream(24, (60, 90), (50, 76), clients=12, seed=8),)
