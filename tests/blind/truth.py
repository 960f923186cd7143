"""What the client's clock says of a recorded situation. npuprof has no part in it."""

import json
import math
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple, Optional

LEAST_SHARE = 0.05  # of the latency: a smaller gain is taken for noise


class Gain(NamedTuple):
    """From removing one cause. The times are means for a request."""

    rules: list[str]
    rank: Optional[int]
    function: Optional[str]
    e2e_ms: float
    ttft_ms: float
    noise_ms: float


class Truth(NamedTuple):
    is_healthy: bool
    requests: int
    e2e_ms: float
    gains: list[Gain]  # the largest first

    @property
    def is_void(self) -> bool:
        """A fault that cost nothing, or an oddity that cost something."""
        has_cost = bool(self.gains) and self.gains[0].e2e_ms > self.gains[0].noise_ms
        return has_cost == self.is_healthy


def gain_of(change: dict[str, Any], client: dict[str, list[float]]) -> Gain:
    without = change["client_without"]
    differences = [before - after for before, after in zip(client["e2e_ms"], without["e2e_ms"])]
    standard_error = stdev(differences) / math.sqrt(len(differences))
    noise_ms = max(2 * standard_error, LEAST_SHARE * mean(client["e2e_ms"]))
    ttft_ms = mean(client["ttft_ms"]) - mean(without["ttft_ms"])
    label = change["rules"], change["rank"], change["function"]
    return Gain(*label, mean(differences), ttft_ms, noise_ms)


def read_truth(path: Path) -> Truth:
    facts = json.loads(path.read_text())
    gains = [gain_of(change, facts["client"]) for change in facts["changes"]]
    gains.sort(key=lambda gain: -gain.e2e_ms)
    latencies = facts["client"]["e2e_ms"]
    return Truth(facts["is_healthy"], len(latencies), mean(latencies), gains)
