"""Holds `npuprof diagnose` against the truth, for one half's folder."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import mean, median
from typing import Any

from truth import Gain, Truth, read_truth

COST_TOLERANCE = 0.25
Json = dict[str, Any]
Tally = dict[str, list[float]]


def diagnose(prefix: Path, session: Path) -> Json:
    command = [prefix / "bin/npuprof", "diagnose", session, "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if not result.stdout:
        raise RuntimeError(f"cannot diagnose {session}: {result.stderr}")
    return json.loads(result.stdout)


def has_place(finding: Json, gain: Gain) -> bool:
    evidence = finding.get("evidence") or {}
    costliest = next((function["name"] for function in evidence.get("functions") or []), None)
    return gain.function in (None, costliest) and gain.rank in (None, evidence.get("rank"))


def unexplained_share(diagnosis: Json) -> float:
    """A diagnosis without a ledger explains nothing."""
    ledger = diagnosis.get("ledger") or {}
    entries = ledger.get("ttft_ms", []) + ledger.get("decode_ms", [])
    total_ms = sum(entry["ms"] for entry in entries)
    unexplained_ms = sum(entry["ms"] for entry in entries if entry["cause"] == "unexplained")
    return unexplained_ms / total_ms if total_ms else 1


def judge_healthy(findings: list[Json], tally: Tally) -> str:
    is_quiet = all(finding["severity"] == "info" for finding in findings)
    tally["quiet"].append(is_quiet)
    return "quiet" if is_quiet else "WARNS"


def judge_faulty(findings: list[Json], truth: Truth, tally: Tally) -> str:
    gain = truth.gains[0]
    named = next((finding for finding in findings if finding["rule"] in gain.rules), None)
    is_first = named is not None and named is findings[0]
    is_placed = is_first and has_place(findings[0], gain)
    ratio = named["cost_ms"] / truth.requests / gain.e2e_ms if named else 0
    is_near = abs(ratio - 1) <= COST_TOLERANCE
    tally["rule"].append(is_first)
    tally["first"].append(is_placed)
    tally["cost"].append(is_near)
    tally["cost error"].append(abs(ratio - 1))
    outcome = "first" if is_placed else "WRONG PLACE" if is_first else "MISS"
    return f"{outcome}, cost {ratio:.2f} of the gain{'' if is_near else ' (OFF)'}"


def describe_truth(truth: Truth) -> str:
    parts = [f"{truth.requests} requests of {truth.e2e_ms:.0f} ms"]
    for gain in truth.gains:
        label = "|".join(gain.rules) or ("the oddity" if truth.is_healthy else "no rule")
        label += "" if gain.rank is None else f" on rank {gain.rank}"
        label += f" in {gain.function}" if gain.function else ""
        parts.append(f"{label} costs {gain.e2e_ms:.0f} ms (TTFT {gain.ttft_ms:.0f} ms)")
    return "; ".join(parts)


def describe_findings(findings: list[Json], requests: int) -> str:
    parts = [
        f"{finding['rule']} {(finding['cost_ms'] or 0) / requests:.0f} ms ({finding['severity']})"
        for finding in findings
    ]
    return "; ".join(parts) or "no finding"


def print_figures(tally: Tally) -> None:
    for name, title in (
        ("first", "True cause first"),
        ("rule", "  by its rule, whatever the rank or function"),
        ("cost", f"Cost within {COST_TOLERANCE:.0%} of the gain"),
        ("quiet", "Healthy runs without a warning"),
    ):
        if results := tally[name]:
            print(f"{title}: {sum(results)} of {len(results)} ({mean(results):.0%})")
    if errors := tally["cost error"]:
        print(
            f"The cost's error: {mean(errors):.0%} on average, {median(errors):.0%} in the median"
        )
    if shares := tally["unexplained"]:
        print(f"Unexplained: {mean(shares):.1%} of the time, and {max(shares):.1%} at worst")
    print(f"Void: {len(tally['void'])}")


def score(half: Path, prefix: Path) -> None:
    tally: Tally = defaultdict(list)
    for path in sorted(half.glob("*.json")):
        truth = read_truth(path)
        if truth.is_void:
            tally["void"].append(1)
            print(f"{path.stem}: void\n    truth: {describe_truth(truth)}")
            continue
        diagnosis = diagnose(prefix, path.with_suffix(".db"))
        findings, share = diagnosis["findings"], unexplained_share(diagnosis)
        tally["unexplained"].append(share)
        if truth.is_healthy:
            outcome = judge_healthy(findings, tally)
        else:
            outcome = judge_faulty(findings, truth, tally)
        print(f"{path.stem}: {outcome}, {share:.1%} unexplained")
        print(f"    truth: {describe_truth(truth)}")
        print(f"    said:  {describe_findings(findings, truth.requests)}")
    print()
    print_figures(tally)
