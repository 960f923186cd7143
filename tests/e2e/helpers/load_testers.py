"""The real AISBench and guidellm from tests/rigs/load-testers, aimed at a vllm_server.Server."""

import json
import os
from pathlib import Path

import pytest

from vllm_server import RIG_DIR, RIGS, words

RUN = RIGS / "load-testers/run.sh"
TESTERS_DIR = Path(os.environ.get("LOAD_TESTERS_DIR") or Path.home() / ".cache/load-testers")

AISBENCH_CONFIG = """
from mmengine.config import read_base

with read_base():
    from ais_bench.benchmark.configs.datasets.synthetic.synthetic_gen_string import (
        synthetic_datasets as datasets,
    )
    from ais_bench.benchmark.configs.models.vllm_api.vllm_api_stream_chat import models
    from ais_bench.benchmark.configs.summarizers.perf.default_perf import summarizer

models[0].update({model})
datasets[0]["config"] = {dataset}
"""


def require():
    if not (TESTERS_DIR / "guidellm/ready").exists():
        pytest.skip("the load testers are not installed: run tests/rigs/load-testers/setup.sh")


def aisbench(server, folder, requests, stream):
    """A command that leaves its result in FOLDER/TIME/performances."""
    model = {
        "host_ip": "127.0.0.1",
        "host_port": server.port,
        "model": server.name,
        "path": str(RIG_DIR / "model"),
        "stream": stream,
        "batch_size": 4,
    }
    lengths = {"Method": "uniform", "Params": {"MinValue": 20, "MaxValue": 60}}
    dataset = {
        "Type": "string",
        "RequestCount": requests,
        "TrustRemoteCode": False,
        "StringConfig": {"Input": lengths, "Output": lengths},
    }
    config = folder / "config.py"
    config.write_text(AISBENCH_CONFIG.format(model=model, dataset=dataset))
    return [RUN, "aisbench", config, "--mode", "perf", "--work-dir", folder, "--debug"]


def guidellm(server, folder, constraint, stream):
    """A command that leaves its result in FOLDER/benchmarks.json."""
    # Its synthetic text is English, of which the rig's model knows no word.
    rows = [{"prompt": words(20 + i % 40), "output_tokens_count": 20 + i % 7} for i in range(2000)]
    (prompts := folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    backend = f"target=http://127.0.0.1:{server.port},model={server.name},stream={stream}"
    return [
        *("env", "GUIDELLM__MAX_WORKER_PROCESSES=1", RUN, "guidellm", "run"),
        *("--backend", f"kind=openai_http,{backend}"),
        *("--tokenizer", f"kind=huggingface_auto,model={RIG_DIR / 'model'}"),
        *("--data", f"kind=json_file,path={prompts}"),
        *("--profile", "kind=concurrent,streams=4", "--constraint", constraint),
        *("--output", f"kind=json,path={folder / 'benchmarks.json'}"),
        "--disable-console-interactive",
    ]
