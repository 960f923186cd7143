"""The share of the KV cache that requests hold."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from .releases import Layout


def choose(scheduler: Any, layout: Layout) -> Callable[[Any], float]:
    """The engine's own figure covers every kind of cache, but takes a dozen calls to make."""
    is_plain = not any(getattr(scheduler, name, False) for name in _OTHER_KINDS)
    with contextlib.suppress(AttributeError):  # if the engine's own fails too, its hook says so
        if is_plain and _of_plain_cache(scheduler) == layout.kv_usage(scheduler):
            return _of_plain_cache
    return layout.kv_usage


_OTHER_KINDS = ("is_hybrid_swa", "is_hybrid_ssm", "enable_hisparse", "enable_unified_memory")


def _of_plain_cache(scheduler: Any) -> float:
    free = scheduler.token_to_kv_pool_allocator.available_size()
    free += scheduler.tree_cache.evictable_size()
    return float((scheduler.max_total_num_tokens - free) / scheduler.max_total_num_tokens)
