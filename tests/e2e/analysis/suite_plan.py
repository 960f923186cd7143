"""The errors of `npuprof plan` on vLLM's own schedulers, in virtual time. It runs only when named,
and prints the table of docs/planning.md. NPUPROF_SUITE_SEEDS chooses the cases, one for each seed.
"""

import random
import statistics
from collections import defaultdict

import plans
from command import Command
from injections import SEEDS

LIMITS = {
    "throughput/output_tokens_per_s": 0.05,
    "tpot_ms/mean": 0.05,
    "e2e_ms/mean": 0.05,
    "ttft_ms/p50": 0.15,
    "ttft_ms/p99": 0.20,
}
RERUNS = 4
LAWS = ("linear", "roofline", "attention", "graphs")


def saturation(engine, scenario):
    rush = plans.changed(scenario, 0, {"rate": 1e6})
    return engine.run(rush)["throughput"]["requests_per_s"]


def any_load(engine, scenario, rng):
    if rng.random() < 0.4:
        return {"clients": rng.choice([4, 8, 16, 32, 64])}
    return {"rate": round(rng.uniform(0.3, 0.9) * saturation(engine, scenario), 2)}


def any_case(engine, rng):
    kind = rng.choice(["sync", "sync", "async", "async", "ascend"])
    lengths = {"input": rng.choice([100, 300, 500]), "output": rng.choice([24, 48, 96])}
    lengths |= {"requests": 400, "dataset": rng.random(), "prefix": rng.choice([0, 0, 128])}
    budgets = [2304, 4096, 8192] if kind == "ascend" else [128, 256, 512, 1024, 2048]
    choices = {
        "max_num_seqs": [8, 16, 32, 64],
        "max_num_batched_tokens": budgets,
        "num_gpu_blocks_override": [400, 800, 4000],
    }
    settings = {name: rng.choice(values) for name, values in choices.items()}
    settings["enable_prefix_caching"] = lengths["prefix"] > 0
    base = plans.scenario(kind, rng.choice(LAWS), rng.random(), lengths, **settings)
    base = plans.changed(base, rng.random(), any_load(engine, base, rng))

    name = rng.choice(list(choices))
    if name == "num_gpu_blocks_override":  # no card's memory is recorded, so it cannot grow
        change = {name: settings[name] * 3 // 5}
    else:
        change = {name: rng.choice([value for value in choices[name] if value != settings[name]])}
    return base, change, any_load(engine, plans.changed(base, 0, **change), rng)


def real_capacity(engine, scenario, ttft_ms, tpot_ms):
    low, high = 0, 1.1 * saturation(engine, scenario)
    for _ in range(7):
        rate = (low + high) / 2
        figures = engine.run(plans.changed(scenario, 1, {"rate": rate, "requests": 2000}))
        is_good = figures["ttft_ms"]["p99"] <= ttft_ms and figures["tpot_ms"]["p99"] <= tpot_ms
        low, high = (rate, high) if is_good else (low, rate)
    return low


def capacity_error(engine, npuprof, session, base, measured):
    ttft_ms, tpot_ms = 1.5 * measured["ttft_ms"]["p99"], 1.5 * measured["tpot_ms"]["p99"]
    limits = [f"--ttft-limit={ttft_ms:.3f}ms", f"--tpot-limit={tpot_ms:.3f}ms"]
    planned = npuprof.json("plan", session, *limits)["capacity"]["requests_per_s"]
    return planned / real_capacity(engine, base, ttft_ms, tpot_ms) - 1


def mean_percent(errors):
    return f"{100 * statistics.mean(map(abs, errors)):.1f} %"


def test_plans_come_true(prefix, tmp_path):
    errors, floors, of_means, held = (defaultdict(list) for _ in range(4))
    capacities, same_steps = [], []
    with plans.virtual_engine(prefix, tmp_path) as engine:
        npuprof = Command(prefix / "bin/npuprof", engine.daemon.env)
        for seed in SEEDS:
            rng = random.Random(seed)
            base, change, load = any_case(engine, rng)
            session, measured = engine.record(base)
            plan = npuprof.json("plan", session, *plans.options(load, **change))
            same_steps.append(plan["basis"]["same_steps"])
            reruns = [plans.changed(base, rng.random(), load, **change) for _ in range(RERUNS)]
            truths = [engine.run(rerun) for rerun in reruns]
            for path in LIMITS:
                predicted, real = (
                    plans.at(plan["predicted"], path),
                    [plans.at(t, path) for t in truths],
                )
                low, high = (
                    plans.at(plan["predicted"]["interval"][end], path) for end in ("low", "high")
                )
                errors[path] += [predicted / value - 1 for value in real]
                of_means[path].append(predicted / statistics.mean(real) - 1)
                floors[path] += [
                    value / statistics.mean(real[:i] + real[i + 1 :]) - 1
                    for i, value in enumerate(real)
                ]
                held[path] += [low <= value <= high for value in real]
            if seed % 8 == 0:
                capacities.append(capacity_error(engine, npuprof, session, base, measured))
            print(seed, base["kind"], base["law"], change, load, f"{same_steps[-1]:.3f}",
                  *(f"{of_means[path][-1]:+.2f}" for path in LIMITS))  # fmt: skip

    print("\n| Figure | Against a run | Against the mean | Between runs | In the interval |")
    print("|---|---|---|---|---|")
    for path in LIMITS:
        cells = [mean_percent(each[path]) for each in (errors, of_means, floors, held)]
        print(f"| `{path.replace('/', '.')}` | {' | '.join(cells)} |")
    print("Capacity:", mean_percent(capacities), [f"{error:+.2f}" for error in capacities])
    print("The same steps:", mean_percent(same_steps), "and at least", min(same_steps))
    for path, limit in LIMITS.items():
        assert statistics.mean(map(abs, of_means[path])) <= limit, path
        assert statistics.mean(held[path]) >= 0.8, path
    assert statistics.mean(map(abs, capacities)) <= 0.1
