"""What the client's clock says of a recorded situation. npuprof has no part in it."""

import json
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple, Optional

NOISE = 0.07  # of the latency: runs that should be equal differed by up to 6 %


class Gain(NamedTuple):
    """From removing one cause. The times are means for a request."""

    rules: list[str]
    rank: Optional[int]
    function: Optional[str]
    e2e_ms: float
    ttft_ms: float


class Truth(NamedTuple):
    is_healthy: bool
    requests: int
    e2e_ms: float
    gains: list[Gain]  # the largest first

    @property
    def is_void(self) -> bool:
        """A fault that cost nothing, or an oddity that cost something."""
        has_cost = bool(self.gains) and self.gains[0].e2e_ms > NOISE * self.e2e_ms
        return has_cost == self.is_healthy


def gain_of(change: dict[str, Any], client: dict[str, list[float]]) -> Gain:
    without = change["client_without"]
    e2e_ms, ttft_ms = (mean(client[name]) - mean(without[name]) for name in ("e2e_ms", "ttft_ms"))
    return Gain(change["rules"], change["rank"], change["function"], e2e_ms, ttft_ms)


def read_truth(path: Path) -> Truth:
    facts = json.loads(path.read_text())
    gains = [gain_of(change, facts["client"]) for change in facts["changes"]]
    gains.sort(key=lambda gain: -gain.e2e_ms)
    latencies = facts["client"]["e2e_ms"]
    return Truth(facts["is_healthy"], len(latencies), mean(latencies), gains)
