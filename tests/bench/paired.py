"""Resolves a loss that is far smaller than the drift of a virtual machine's speed.

Each round has one short period of every arm, close together. An arm's loss is what its period
cost beyond the round's period of "off". Two arms test the method itself: "control" is off too, and
"planted" loses a known share.
"""

import math
import random
import time
from bisect import bisect
from dataclasses import dataclass

from table import CANNOT_TELL, Line, verdict_of_interval

PLANTED_PCT = 1
PRECISION_PCT = 1e-5
ROUNDS_MIN = 6  # fewer give no 95 % interval


def take_turns(arms, seconds):
    """Calls each function once a round, and gathers the results by name."""
    results, deadline = {name: [] for name in arms}, time.monotonic() + seconds
    while time.monotonic() < deadline or len(results["off"]) < ROUNDS_MIN:
        for name in random.sample(list(arms), len(arms)):
            results[name].append(arms[name]())
    return results


@dataclass
class Loss:
    """In per cent, with its 95 % interval."""

    estimate: float
    low: float
    high: float
    note: str = ""

    def __str__(self):
        note = self.note and f", {self.note}"
        return f"{self.estimate:.2f} % ({self.low:.2f} to {self.high:.2f}){note}"


def ranked_mean(ordered, rank):
    """Among the means of all pairs, which are too many to list."""

    def count_up_to(mean):
        return sum(max(bisect(ordered, 2 * mean - value) - i, 0) for i, value in enumerate(ordered))

    low, high = ordered[0], ordered[-1]
    while high - low > PRECISION_PCT:
        middle = (low + high) / 2
        low, high = (low, middle) if count_up_to(middle) > rank else (middle, high)
    return high


def loss(costs, baselines):
    """By Hodges and Lehmann, with Wilcoxon's interval: the noise has long tails."""
    differences = sorted(cost - baseline for cost, baseline in zip(costs, baselines))
    count = len(differences)
    pairs = count * (count + 1) // 2
    deviation = math.sqrt(pairs * (2 * count + 1) / 12)
    outside = max(math.floor(pairs / 2 - 1.96 * deviation - 0.5), 0)
    ranks = pairs // 2, outside, pairs - 1 - outside
    return Loss(*(ranked_mean(differences, rank) for rank in ranks))


def losses(costs):
    """Of each arm but "off", from the costs of their periods in per cent."""
    return {name: loss(values, costs["off"]) for name, values in costs.items() if name != "off"}


def judged_loss(what, costs, must, aim=None, peers=None):
    """The arm "on" can hold only if both tests came out right, to within half of the limit."""
    others = losses(costs)
    on, control, planted = others.pop("on"), others["control"], others["planted"]
    is_sound = max(abs(control.estimate), abs(planted.estimate - PLANTED_PCT)) < must / 2
    text = CANNOT_TELL
    if (is_sound and planted.low > must) or on.low > must + abs(control.estimate):
        text = verdict_of_interval(on.low, on.high, must, aim)
    on.note = f"{len(costs['on'])} rounds"
    return Line(what, f"{must} %", f"{aim} %" if aim else "", on, "", text, others | (peers or {}))
