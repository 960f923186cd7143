"""The labelled suite of causes in serving. With -s, pytest shows its confusion table."""

import injections
from injections import CAUSES, HEALTHY, SEEDS, STRENGTHS

HEALTHY_RUNS_PER_SEED = 7


def test_the_injected_cause_comes_first_and_healthy_runs_raise_no_warning(daemon, example_engine):
    verdicts = {cause: [] for cause in CAUSES}
    for cause, named in verdicts.items():
        repeats = range(HEALTHY_RUNS_PER_SEED if cause == HEALTHY else 1)
        for seed in (seed + 1000 * repeat for seed in SEEDS for repeat in repeats):
            for strength in STRENGTHS:
                injections.serve(daemon, example_engine, injections.plan(cause, strength, seed))
                findings = daemon.get("/sessions/latest/findings")["findings"]
                named.append(injections.verdict(cause, findings))
    injections.assert_mostly_right(verdicts)
