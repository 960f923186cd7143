"""Figures, their verdicts, and the Markdown that shows them."""

import math
import statistics
from dataclasses import dataclass, field

NOISE = 1.25  # how much faster than the job a median may grow before it counts
MISS = "**miss**"


def number(value):
    """Three significant digits, and never an exponent."""
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(digits, 0), 3)}f}"


@dataclass
class Figure:
    values: list
    unit: str
    note: str = ""

    @property
    def median(self):
        return statistics.median(self.values)

    @property
    def spread(self):
        """The quartiles; of a few values, the extremes."""
        if len(self.values) < 5:
            return min(self.values), max(self.values)
        return tuple(statistics.quantiles(self.values, method="inclusive")[::2])

    def __str__(self):
        low, high = map(number, self.spread)
        spread = f" ({low} to {high})" if low != high else ""
        return f"{number(self.median)} {self.unit}{spread}{self.note and ', ' + self.note}"


@dataclass
class Line:
    """A line of the table."""

    what: str
    must: str
    aim: str
    usual: object
    tenfold: object
    verdict: str
    peers: dict = field(default_factory=dict)

    def __str__(self):
        peers = "; ".join(f"{name} {figure}" for name, figure in self.peers.items())
        cells = (self.what, self.must, self.aim, self.usual, self.tenfold, peers, self.verdict)
        return "| " + " | ".join(str(cell) for cell in cells) + " |"


def verdict(holds, reaches_aim=None):
    if not holds:
        return MISS
    return {None: "holds", True: "aim reached", False: "holds; aim missed"}[reaches_aim]


def grows_too_fast(usual, tenfold, growth):
    allowed = usual.median * growth * NOISE
    return tenfold.median > allowed and tenfold.spread[0] > usual.spread[1] * growth


def judged(what, usual, tenfold, must=None, aim=None, *, peers=None, growth=1, is_rate=False):
    """`growth` is 1 for a cost per item and 10 for a total. Of a rate, more is better."""

    def reaches(target):
        return usual.median >= target if is_rate else usual.median <= target

    text = verdict(reaches(must), reaches(aim) if aim else None) if must else ""
    ordered = (tenfold, usual) if is_rate else (usual, tenfold)
    if grows_too_fast(*ordered, growth):
        text += ("; " if text else "") + "**grows faster than the job**"
    must, aim = (f"{target:g} {usual.unit}" if target else "" for target in (must, aim))
    return Line(what, must, aim, usual, tenfold, text, peers or {})


def render(lines):
    titles = ("What", "Must reach", "Aim", "Usual size", "Ten times", "Peers", "Verdict")
    return "\n".join(
        ["| " + " | ".join(titles) + " |", "|---" * len(titles) + "|", *map(str, lines)]
    )
