"""What the end-to-end tests drive the installed product with."""

from .agent import Agent
from .daemon import Daemon, Reply
from .spans import editable_spans
from .support import ROOT, SHARED, assert_balanced, free_port, query, wait_until

__all__ = [
    "ROOT",
    "SHARED",
    "Agent",
    "Daemon",
    "Reply",
    "assert_balanced",
    "editable_spans",
    "free_port",
    "query",
    "wait_until",
]
