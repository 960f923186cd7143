"""A plug-in for vLLM and SGLang that plants a function in a method, and keeps its own clock.

Each process follows the JSON in $PLANTED_DIR/orders: {"module", "class", "method", "function",
"seconds", "rank", "calls"}. A rank of null is any process, and `calls` lists the calls that it is
planted in, or is null for all. Each run appends its start and end to $PLANTED_DIR/log.
"""

import itertools
import json
import os
import sys
import threading
import time
from pathlib import Path


def planted_burn(until):
    while time.monotonic() < until:
        pass


def planted_sleep(until):
    time.sleep(max(until - time.monotonic(), 0))


def own_rank():
    distributed = sys.modules["torch"].distributed
    return distributed.get_rank() if distributed.is_initialized() else None


def plant(orders, log):
    """Gives a function that takes it out again."""
    owner = getattr(sys.modules.get(orders.get("module")), orders.get("class", ""), None)
    if not owner or orders["rank"] not in (None, own_rank()):
        return lambda: None
    original, calls = getattr(owner, orders["method"]), itertools.count()

    def host(*args, **kwargs):
        if not orders["calls"] or next(calls) in orders["calls"]:
            start = time.monotonic()
            globals()[orders["function"]](start + orders["seconds"])
            log.write(f"{start} {time.monotonic()}\n".encode())
        return original(*args, **kwargs)

    setattr(owner, orders["method"], host)
    return lambda: setattr(owner, orders["method"], original)


def follow(folder):
    known, remove = "", lambda: None
    with (folder / "log").open("ab", buffering=0) as log:
        while True:
            text = (folder / "orders").read_text()
            if text != known:
                remove()
                known, remove = text, plant(json.loads(text), log)
            time.sleep(0.2)


def register():
    if not any(thread.name == __name__ for thread in threading.enumerate()):
        folder = Path(os.environ["PLANTED_DIR"])
        threading.Thread(target=follow, args=[folder], name=__name__, daemon=True).start()
