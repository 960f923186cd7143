"""How near its chips' peaks a model ran: the counts, against independent ones, and the shares."""

import csv
import itertools
import json
import random
import subprocess
from operator import itemgetter

import pytest

import vllm_server
from harness import ROOT, wait_until

# Each step takes exactly 2 ms.
PLAY = """
    from npuprof.engines import model

    def play(facts, steps, step_ms=2):
        model.describe(lambda: facts)
        for members in steps:
            start = npuprof.now()
            time.sleep(step_ms / 1000)
            named = [(f"{start}-{n}", *member) for n, member in enumerate(members)]
            batch = npuprof.batch_begin(named, time_ns=start)
            npuprof.batch_end(batch, time_ns=start + step_ms * 10**6)
"""

# fmt: off
SMALL = {"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 1024, "vocab_size": 1000,
         "intermediate_size": 4096, "num_attention_heads": 8}
# fmt: on
LAYER_WEIGHTS = 2 * (4 * 1024 * 1024 + 3 * 1024 * 4096)
PREFILL, DECODE = [(500, 500, True)], [(1, 501, False)]


@pytest.fixture
def serve(start_daemon, start_agent):
    """Takes each instance's facts and steps, and gives a daemon that has recorded them."""

    def run(instances, sim="cards=1", **options):
        daemon = start_daemon(env={"NPUPROF_SIM": sim}, **options)
        agents = [start_agent(daemon, instance=name) for name in instances]
        wait_until(lambda: daemon.get("/devices")["devices"] or daemon.dcmi == "none", "devices")
        daemon.wait_for_agents(len(agents))
        daemon.start()
        for agent, (facts, steps) in zip(agents, instances.values()):
            agent.wait_until_recording()
            agent.run(PLAY + f"    play({facts}, {steps})")
        daemon.stop()
        return daemon

    return run


@pytest.fixture
def count(daemon, agent):
    """Gives the work of one step. One process plays every model, each in a window of its own."""
    agent.run(PLAY)

    def run(facts, members):
        daemon.start()
        agent.wait_until_recording()
        agent.run(f"play({facts}, [{members}])")
        return daemon.stop(max_findings=0)["efficiency"]

    return run


def test_flops_and_bytes_agree_with_pytorchs_counter_and_vllms_estimates(daemon, agent):
    command = [*vllm_server.python("0.35.0"), ROOT / "tests/e2e/helpers/independent_counts.py"]
    done = subprocess.run(command, env=daemon.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    agent.run(PLAY)

    errors = {}
    for name, group in itertools.groupby(
        json.loads(done.stdout.splitlines()[-1]), itemgetter("name")
    ):
        cases = list(group)
        daemon.start()
        agent.wait_until_recording()
        for number, case in enumerate(cases):
            daemon.post("/mark", name=str(number))
            agent.run(f"play({case['facts']}, [{case['members']}])")
        phases = {phase["name"]: phase["efficiency"] for phase in daemon.stop()["phases"]}
        for number, case in enumerate(cases):
            ours = phases[str(number)]
            assert ours["all"], (name, ours["reason"])
            for what in {"flops", "bytes"} & case.keys():
                errors[name, number, what] = abs(ours["all"][what] / case[what] - 1)

    for source in "torch", "vLLM":
        print(source, max(error for key, error in errors.items() if key[0].startswith(source)))
    assert len(errors) == 22 * 3 + 9 * 5 * 2
    assert {key: error for key, error in errors.items() if error > 0.05} == {}


def efficiency_of(daemon, **parameters):
    return daemon.get("/sessions/latest/summary", **parameters)["efficiency"]


def test_shares_are_of_the_chips_peaks_over_the_steps_time(serve):
    facts = SMALL | {"tensor_parallel_size": 2, "pipeline_parallel_size": 2}
    daemon = serve({"model": (facts, [PREFILL, DECODE, DECODE, PREFILL + DECODE])})
    efficiency = efficiency_of(daemon)

    kinds = "prefill", "decode", "mixed", "all"
    assert [efficiency[kind]["batches"] for kind in kinds] == [1, 2, 1, 4]
    attention = 2 * 4 * 1024 * (500 * 501 // 2)
    flops = 2 * 500 * LAYER_WEIGHTS + attention + 2 * 1024 * 1000
    prefill, decode = efficiency["prefill"], efficiency["decode"]
    assert (prefill["flops"], prefill["chip_s"]) == (flops, 4 * 0.002)
    assert prefill["compute_share"] == pytest.approx(flops / 0.008 / 294.912e12)
    assert decode["bandwidth_share"] == pytest.approx(decode["bytes"] / 0.016 / 1600e9)
    assert efficiency["mixed"]["flops"] == flops + decode["flops"] / 2
    assert [efficiency[key] for key in ("chip", "simulated", "reason")] == ["910B3", True, None]

    given = efficiency_of(daemon, peak_tflops=100)
    assert given["prefill"]["compute_share"] == pytest.approx(prefill["tflops"] / 100, rel=1e-5)
    assert given["decode"]["bandwidth_share"] == decode["bandwidth_share"]

    assert "no chip exceeds its peak" in efficiency_of(daemon, peak_tflops=1)["reason"]

    text = daemon.cli("show", "latest").stdout
    assert "Peaks       295 TFLOP/s and 1600 GB/s on each 910B3 (simulated)\nPER CHIP" in text
    table = dict(csv.reader(daemon.download("service_summary.csv").decode().splitlines()))
    assert float(table["prefill_tflops (simulated)"]) == round(prefill["tflops"], 4)
    compared = json.loads(daemon.cli("compare", "latest", "latest", "--json").stdout)
    shares = {row["metric"]: row["a"] for row in compared["metrics"]}
    assert shares["efficiency.decode.bandwidth_share"] == decode["bandwidth_share"]
    assert "efficiency is against simulated devices" in compared["warnings"]


@pytest.mark.parametrize(
    ("options", "peaks", "reason"),
    [
        ({"sim": "chip=A3 cards=1"}, (363.7248, 1600), None),
        ({"sim": "chip=950 cards=1"}, (None, None), "no peaks are known for the chip Ascend950PR"),
        ({"dcmi": "none"}, (None, None), "the chip is not known; set peak_tflops"),
        ({"dcmi": "none", "config": "peak_tflops = 400\npeak_gb_per_s = 3000"}, (400, 3000), None),
    ],
)
def test_peaks_come_from_the_table_or_the_settings(serve, options, peaks, reason):
    efficiency = efficiency_of(serve({"model": (SMALL, [DECODE])}, **options))

    assert (efficiency["peak_tflops"], efficiency["peak_gb_per_s"]) == peaks
    assert efficiency["decode"]["tflops"] > 0
    assert (efficiency["decode"]["compute_share"] is None) == bool(reason)
    assert efficiency["reason"].startswith(reason) if reason else efficiency["reason"] is None


def test_one_model_that_is_not_covered_leaves_only_the_others_figures(serve):
    other = SMALL | {"model_type": "qwen3_next"}
    daemon = serve({"known": (SMALL, [DECODE]), "other": (other, [DECODE]), "idle": ({}, [])})
    summary = daemon.get("/sessions/latest/summary")
    found = {each["name"]: each["efficiency"] for each in summary["instances"]}

    assert (found["known"]["all"]["batches"], found["idle"]) == (1, None)
    for efficiency in found["other"], summary["efficiency"]:
        assert efficiency["all"] is None
        assert efficiency["reason"] == "models of the type qwen3_next are not covered"


def test_each_scheduler_is_counted_with_its_own_model_and_members(serve):
    windowed = SMALL | {"model_type": "mistral", "sliding_window": 100}
    models = {"a": (SMALL, 300), "b": (windowed, 400), "c": (SMALL, 500), "d": (windowed, 50)}
    daemon = serve(
        {name: (facts, [[(1, n, True), (1, n + 1, False)]]) for name, (facts, n) in models.items()}
    )
    summary = daemon.get("/sessions/latest/summary")

    def flops(seen):
        return 2 * 2 * (LAYER_WEIGHTS + 1024 * 1000) + 2 * 4 * 1024 * seen

    found = {each["name"]: each["efficiency"]["mixed"]["flops"] for each in summary["instances"]}
    assert found == {"a": flops(601), "b": flops(200), "c": flops(1001), "d": flops(101)}
    assert summary["efficiency"]["all"]["flops"] == sum(found.values())


def test_what_cannot_be_counted_says_why(count):
    for facts, members, reason in [
        ({}, DECODE, "did not state its model's configuration"),
        (SMALL | {"vocab_size": None}, DECODE, "did not state model.vocab_size"),
        (SMALL | {"hidden_size": "1e3"}, DECODE, 'model.hidden_size is "1e3"'),
        (SMALL | {"num_attention_heads": 0}, DECODE, "must be a whole number from 1"),
        (SMALL | {"quantization": "gguf"}, DECODE, "under the quantisation gguf"),
        (SMALL | {"format": "W8A8SC"}, DECODE, "format W8A8SC are not covered"),
        (SMALL | {"kv_cache_dtype": "nvfp4"}, DECODE, "kv_cache_dtype of nvfp4"),
        (SMALL, [(1, None, False)], "sequence lengths"),
    ]:
        efficiency = count(facts, members)
        assert efficiency["all"] is None and reason in efficiency["reason"], efficiency


def test_ascends_quantisation_is_counted_tensor_by_tensor(agent, count):
    """As W8A8 checkpoints of Qwen have it, some matrices stay as they were."""
    matrices = [f"self_attn.{p}_proj" for p in "qkvo"] + ["mlp.gate_proj", "mlp.up_proj"]
    description = {f"model.layers.{n}.{name}.weight": "W8A8" for n in (0, 1) for name in matrices}
    description |= {
        "model.layers.0.mlp.down_proj.weight": "FLOAT",
        "model.layers.1.mlp.down_proj.weight": "W4A8_DYNAMIC",
        "model.layers.1.mlp.down_proj.weight_scale": "FLOAT",
        "model.layers.2.mlp.down_proj.weight": "FLOAT",  # a draft layer
        "model.embed_tokens.weight": "FLOAT",
        "lm_head.weight": "FLOAT",
    }
    facts = agent.run(f"""
        from types import SimpleNamespace
        result = model.facts_of(SimpleNamespace(**{SMALL}), "ascend", {description})
    """)
    plain, quantised = count(SMALL, PREFILL)["all"], count(facts, PREFILL)["all"]

    down = 1024 * 4096
    in_8_bits = LAYER_WEIGHTS - 2 * down
    assert quantised["flops"] == plain["flops"]
    assert plain["bytes"] - quantised["bytes"] == in_8_bits + 1.5 * down
    halved = 2 * 500 * (in_8_bits + down) / plain["flops"]
    assert quantised["compute_share"] == pytest.approx(plain["compute_share"] * (1 - halved / 2))


def test_the_names_of_experts_tensors(agent):
    tensors = {
        "model.layers.3.mlp.experts.17.up_proj.weight": "format.experts.up_proj",
        "model.layers.3.block_sparse_moe.experts.1.w2.weight": "format.experts.w2",
        "model.layers.3.mlp.shared_experts.up_proj.weight": "format.shared_experts.up_proj",
        "model.layers.3.mlp.shared_expert.down_proj.weight": "format.shared_experts.down_proj",
        "model.layers.3.self_attn.kv_a_proj_with_mqa.weight": "format.kv_a_proj_with_mqa",
        "model.layers.3.mlp.gate_up_proj.weight": "format.gate_up_proj",
    }
    description = dict.fromkeys([*tensors, "model.layers.3.mlp.gate.weight"], "W8A8")
    facts = agent.run(f"""
        from types import SimpleNamespace
        from npuprof.engines import model
        config = SimpleNamespace(num_hidden_layers=4, api_key="hunter2", vocab_size="/a/path")
        result = model.facts_of(config, "ascend", {description | {"kv_cache_type": "C8"}})
    """)

    others = {"num_hidden_layers": 4, "vocab_size": "?", "quantization": "ascend"}
    assert facts == dict.fromkeys(tensors.values(), "W8A8:1") | others | {"kv_cache_dtype": "int8"}


@pytest.mark.parametrize("replicas", [1, 4])
def test_a_step_reads_the_experts_that_even_routing_would_reach(count, replicas):
    """Against drawn routes. Replicas that share the experts each hold a part of them."""
    facts = SMALL | {"model_type": "qwen3_moe", "num_experts": 64, "num_experts_per_tok": 4}
    facts |= {"experts_shared_by": replicas, "expert_parallel": True}
    members = [(1, 1, False)] * 6
    wide, narrow = (
        count(facts | {"moe_intermediate_size": width}, members)["all"]["bytes"]
        for width in (1024, 512)
    )

    def ours_reached():
        routes = [random.sample(range(64), 4) for _ in range(6 * replicas)]
        return len({expert for route in routes for expert in route if expert % replicas == 0})

    mean = sum(ours_reached() for _ in range(2000)) / 2000
    assert wide - narrow == pytest.approx(mean * 2 * 3 * 1024 * 512 * 2, rel=0.02)


def test_data_parallel_attention_adds_up_to_the_whole_model(agent, count):
    """SGLang's four groups of two ranks each hold the attention, and divide all else."""
    facts = agent.run(f"""
        from types import SimpleNamespace as Fields
        from npuprof.engines.sglang import identity
        config = Fields(hf_config=Fields(**{SMALL}), dtype="torch.bfloat16", is_generation=True,
                        quantization=None)
        engine = Fields(model_config=config, tp_worker=Fields(model_runner=None))
        result = identity.model_facts(dict(tp_size=8, dp_size=4, enable_dp_attention=True), engine)
    """)
    group = count(facts, [(1, 1, False)])["all"]

    attention = 2 * 4 * 1024 * 1024
    weights = 4 * attention + (LAYER_WEIGHTS - attention) + 1024 * 1000
    assert 4 * group["bytes"] == pytest.approx(2 * weights, rel=0.02)
    assert group["chip_s"] == 2 * 0.002
