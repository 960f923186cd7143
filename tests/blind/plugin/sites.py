"""What runs inside an engine: the device's pace, and the work that the control file plants."""

import functools
import gc
import json
import os
import sys
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any

CONTROL = os.environ["BLIND_CONTROL"]
STEP_MS, TOKEN_MS, SEQUENCE_MS, CONTEXT_TOKEN_MS = 22, 0.12, 0.3, 0.001

due: dict[str, float] = {}  # when each piece of periodic work may run again
heaps: dict[str, list[Any]] = {}


@functools.lru_cache(maxsize=1)
def read_plants(version: tuple[int, int]) -> dict[str, Any]:
    with open(CONTROL) as file:
        plants: dict[str, Any] = json.load(file)
    for key in heaps.keys() - plants.keys():
        del heaps[key]
    return plants


def plants_at(site: str) -> dict[str, Any]:
    status = os.stat(CONTROL)
    return {
        key: plant
        for key, plant in read_plants((status.st_ino, status.st_mtime_ns)).items()
        if plant["site"] == site and (plant["rank"] is None or plant["rank"] == rank())
    }


def rank() -> int:
    return int(sys.modules["torch.distributed"].get_rank())


def wait_for_device(positions: Any) -> None:
    """Sleeps for as long as a device would take for a batch of this shape."""
    places = positions.tolist()
    ends = [place for place, after in zip(places, [*places[1:], 0]) if after != place + 1]
    ms = STEP_MS + TOKEN_MS * len(places) + SEQUENCE_MS * len(ends) + CONTEXT_TOKEN_MS * sum(ends)
    for plant in plants_at("device").values():
        ms *= plant["factor"]
    time.sleep(ms / 1000)


def compute(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def block(seconds: float) -> None:
    time.sleep(seconds)


@functools.cache
def renamed(function: Callable[[float], None], name: str) -> Callable[[float], None]:
    """A copy that has this name in a stack."""
    return FunctionType(function.__code__.replace(co_name=name, co_qualname=name), globals())


def collect(key: str, objects: int) -> None:
    if key not in heaps:
        heaps[key] = [[] for _ in range(objects)]
    gc.collect()


def visit(site: str) -> None:
    for key, plant in plants_at(site).items():
        if time.monotonic() < due.get(key, 0):
            continue
        if "objects" in plant:
            collect(key, plant["objects"])
        else:
            renamed(block if plant["blocks"] else compute, plant["function"])(plant["ms"] / 1000)
        due[key] = time.monotonic() + plant["every_s"]
