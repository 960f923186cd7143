"""The labelled suite on real vLLM. It runs only when named, and needs a quiet machine: on a busy
one the engine waits for a CPU, and is rightly told so. See docs/findings.md.
"""

from collections import defaultdict

import vllm_server
from injections import HEALTHY, SEEDS, STRENGTHS, assert_mostly_right, plan, verdict
from vllm_injections import CAUSES, SERVERS, provokable, serve, workload

HEALTHY_RUNS = 3  # for each one of a cause


def labelled_runs():
    for cause in CAUSES:
        for seed in SEEDS:
            for strength in STRENGTHS:
                for repeat in range(HEALTHY_RUNS if cause == HEALTHY else 1):
                    yield cause, plan(cause, strength, f"{seed}.{repeat}", CAUSES, workload)


def test_the_provoked_cause_is_ranked_first(prefix, tmp_path_factory):
    vllm_server.require()
    verdicts = defaultdict(list)
    for name, options in SERVERS.items():
        with provokable(prefix, tmp_path_factory.mktemp("vllm"), options) as engine:
            for cause, run in labelled_runs():
                if run.server != name:
                    continue
                findings = serve(*engine, run)
                verdicts[cause].append(verdict(cause, findings))
                if verdicts[cause][-1] != cause:
                    print(cause, run, *(f"{f['rule']}: {f['title']}" for f in findings), sep="\n  ")
    assert_mostly_right(verdicts)
