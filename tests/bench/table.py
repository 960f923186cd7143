"""Figures, their verdicts, and the Markdown that shows them."""

import math
import re
import statistics
from dataclasses import dataclass, field

NOISE = 1.25  # how much faster than the job a median may grow before it counts
MISS = "**miss**"
CANNOT_TELL = "**cannot tell**"
TITLES = ("Row", "What", "Must reach", "Aim", "Usual size", "Ten times", "Peers", "Verdict")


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
        return " | ".join(str(cell) for cell in cells)


def verdict(holds, reaches_aim=None):
    if not holds:
        return MISS
    return {None: "holds", True: "aim reached", False: "holds; aim missed"}[reaches_aim]


def verdict_of_interval(low, high, must, aim=None):
    """Noise widens an interval, and so can only keep a cost from holding."""
    if low <= must < high:
        return CANNOT_TELL
    return verdict(high <= must, high <= aim if aim else None)


def growth_note(usual, tenfold, growth):
    if tenfold.median <= usual.median * growth * NOISE:
        return ""
    is_sure = tenfold.spread[0] > usual.spread[1] * growth
    return "**grows faster than the job**" if is_sure else "may grow faster than the job"


def judged(what, usual, tenfold, must=None, aim=None, *, peers=None, growth=1, is_rate=False):
    """`growth` is 1 for a cost per item and 10 for a total. Of a rate, more is better."""
    sign = -1 if is_rate else 1
    low, high = sorted(sign * end for end in usual.spread)
    notes = [verdict_of_interval(low, high, sign * must, aim and sign * aim)] if must else []
    if tenfold:
        notes.append(growth_note(*(usual, tenfold)[::sign], growth))
    must, aim = (f"{target:g} {usual.unit}" if target else "" for target in (must, aim))
    return Line(what, must, aim, usual, tenfold, "; ".join(filter(None, notes)), peers or {})


def render(rows):
    """Takes each row's lines by its name, which only the first of them shows."""
    table = ["| " + " | ".join(TITLES) + " |", "|---" * len(TITLES) + "|"]
    for name, lines in rows.items():
        table += (f"| {'' if i else f'`{name}`'} | {line} |" for i, line in enumerate(lines))
    return "\n".join(table)


def parse(table):
    """The reverse of render(), with each line as text."""
    rows = {}
    for name, line in re.findall(r"^\| (?:`(.+?)`)? \| (.*) \|$", table, re.MULTILINE):
        rows.setdefault(name or next(reversed(rows)), []).append(line)
    return rows
