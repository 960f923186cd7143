"""The errors of `npuprof plan` on vLLM's own schedulers, in virtual time. It runs only when named,
and prints a table of them. NPUPROF_SUITE_SEEDS chooses the cases, one for each seed.
"""

import random

import plans
from command import Command
from injections import SEEDS
from step_laws import LAWS

RERUNS = 2  # with the recorded run's seed for the arrivals, and as many with other seeds
SWEEP_REQUESTS = 2000


def saturation(engine, scenario):
    rush = plans.changed(scenario, 0, {"rate": 1e6})
    return engine.run(rush)["throughput"]["requests_per_s"]


def any_load(engine, scenario, rng):
    load = {"replicas": rng.choice([1, 1, 1, 2, 3])}
    if rng.random() < 0.4:
        return load | {"clients": rng.choice([4, 8, 16, 32, 64])}
    most_per_s = saturation(engine, plans.changed(scenario, 0, load))
    return load | {"rate": round(rng.uniform(0.3, 0.9) * most_per_s, 2)}


def any_case(engine, rng):
    kind = rng.choice(["sync", "sync", "async", "async", "ascend"])
    lengths = {"input": rng.choice([100, 300, 500]), "output": rng.choice([24, 48, 96])}
    lengths |= {"requests": 400, "dataset": rng.random(), "prefix": rng.choice([0, 0, 128])}
    lengths |= {"seed": rng.random()}
    budgets = [2304, 4096, 8192] if kind == "ascend" else [128, 256, 512, 1024, 2048]
    choices = {
        "max_num_seqs": [8, 16, 32, 64],
        "max_num_batched_tokens": budgets,
        "num_gpu_blocks_override": [400, 800, 4000],
    }
    settings = {name: rng.choice(values) for name, values in choices.items()}
    settings["enable_prefix_caching"] = lengths["prefix"] > 0
    base = plans.scenario(kind, rng.choice(list(LAWS)), rng.random(), lengths, **settings)
    base["drafts"] = rng.choice([0, 3]) if kind == "sync" else 0
    base = plans.changed(base, rng.random(), any_load(engine, base, rng))

    name = rng.choice(list(choices))
    if name == "num_gpu_blocks_override":  # no card's memory is recorded, so it cannot grow
        change = {name: settings[name] * 3 // 5}
    else:
        change = {name: rng.choice([value for value in choices[name] if value != settings[name]])}
    return base, change, any_load(engine, plans.changed(base, 0, **change), rng)


def real_capacity(engine, scenario, ttft_ms, tpot_ms):
    low, high = 0, 1.1 * saturation(engine, scenario)
    for _ in range(6):
        rate = (low + high) / 2
        figures = engine.run(plans.changed(scenario, 1, {"rate": rate, "requests": SWEEP_REQUESTS}))
        is_good = figures["ttft_ms"]["p99"] <= ttft_ms and figures["tpot_ms"]["p99"] <= tpot_ms
        low, high = (rate, high) if is_good else (low, rate)
    return (low + high) / 2


def capacity_errors(engine, npuprof, session, base, measured):
    """Of the plan against a sweep, and of a sweep with other arrivals against that one."""
    ttft_ms, tpot_ms = 1.5 * measured["ttft_ms"]["p99"], 1.5 * measured["tpot_ms"]["p99"]
    limits = [f"--ttft-limit={ttft_ms:.3f}ms", f"--tpot-limit={tpot_ms:.3f}ms"]
    planned = npuprof.json("plan", session, *limits)["capacity"]["requests_per_s"]
    real, again = (
        real_capacity(engine, scenario, ttft_ms, tpot_ms)
        for scenario in (base, plans.changed(base, 0, {"seed": 0}))
    )
    return planned / real - 1, again / real - 1


def score_case(score, engine, predicted, target, rng):
    for suffix, loads in (
        ("", [{}] * RERUNS),
        (", other seed", [{"seed": rng.random()} for _ in range(RERUNS)]),
    ):
        reruns = [target | {"seed": rng.random(), "load": target["load"] | each} for each in loads]
        truths = [engine.run(rerun) for rerun in reruns]
        for truth in truths:
            score.compare(f"Predicted{suffix}", predicted, truth)
            score.check_interval("In the interval", predicted, truth)
        score.compare(f"Rerun{suffix}", *truths[:2])


def test_plans_come_true(prefix, tmp_path):
    score, capacities, same_steps = plans.Score(), [], []
    with plans.virtual_engine(prefix, tmp_path) as engine:
        npuprof = Command(prefix / "bin/npuprof", engine.daemon.env)
        for seed in SEEDS:
            rng = random.Random(seed)
            base, change, load = any_case(engine, rng)
            session, measured = engine.record(base)
            plan = plans.ask(npuprof, session, *plans.options(load, **change))
            if plan["cannot_tell"]:
                print(seed, "is refused:", plan["cannot_tell"])
                continue
            score_case(
                score, engine, plan["predicted"], plans.changed(base, 0, load, **change), rng
            )
            if not base["drafts"]:
                same_steps.append(plan["basis"]["same_steps"])
            if seed % 8 == 0:
                capacities.append(capacity_errors(engine, npuprof, session, base, measured))
            errors = (f"{each[-1]:+.2f}" for each in score.columns["Predicted"].values())
            print(seed, base["kind"], base["law"], base["drafts"], change, load,
                  plan["basis"]["same_steps"], *errors)  # fmt: skip

    print(f"\n{score.table()}")
    planned, swept = zip(*capacities)
    for title, errors in ("Capacity", planned), ("Between sweeps", swept):
        print(f"{title}: {plans.mean_size(errors):.1%}:", *(f"{error:+.0%}" for error in errors))
    print(f"The same steps: {plans.mean_size(same_steps):.1%}, at least {min(same_steps):.1%}")
    score.assert_aims_are_met(planned)
