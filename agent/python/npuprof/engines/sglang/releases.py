"""The releases of SGLang at which the hooks change, and where each keeps what we read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from ..hooks import Function, Hook, attributes

FIRST, NEWEST_CHECKED = "0.5.7", "1.0.1"
SEND_TOKENIZED = "0.5.10"  # the front's _send methods lose their first argument
LAST_WITHOUT_PLUGINS = "0.5.10"
POOL_STATS = "0.5.11"  # get_pool_stats() covers every kind of cache
COMPONENTS = "0.5.13"  # the Scheduler's mixins become objects, and its ranks move to `ps`
RESOLVED_ARGS = "0.5.17"  # server_args stays as it was typed; the runtime context has the outcome
GLOBAL_RANKS = "0.5.21"  # the ranks move there too

SCHEDULER = "sglang.srt.managers.scheduler:Scheduler"
COMPONENT = "sglang.srt.managers.scheduler_components"


class Layout(NamedTuple):
    """A run of releases, up to the next one in LAYOUTS."""

    since: str
    settings: Callable[[Any], Mapping[str, Any]]  # of server_args
    ranks: Callable[[Any], Any]  # the rest are of a Scheduler
    kv_usage: Callable[[Any], float]
    abort_sender: Callable[[Any], object]
    reads: tuple[str, ...]


def _resolved_args(server_args: Any) -> Mapping[str, Any]:
    from sglang.srt.runtime_context import get_context

    return dict(get_context().resolved_server_args_dict())


def _own_ranks(scheduler: Any) -> Any:
    return scheduler


def _global_ranks(scheduler: Any) -> Any:
    from sglang.srt.runtime_context import get_parallel

    return get_parallel()


def _usage_by_kind(scheduler: Any) -> float:
    """With sliding windows there are two pools, and the fuller one is the limit."""
    if scheduler.is_hybrid_swa:
        return float(max(scheduler._get_swa_token_info()[2:4]))
    if scheduler.is_hybrid_ssm:
        return float(scheduler._get_mamba_token_info()[2])
    return float(scheduler._get_token_info()[1])


def _own_usage(scheduler: Any) -> float:
    return float(scheduler.get_pool_stats().get_kv_token_stats()[1])


def _observed_usage(scheduler: Any) -> float:
    return _own_usage(scheduler.pool_stats_observer)


_RANKS = "tp_rank pp_rank dp_rank attn_tp_rank"
_OWN_READS = attributes(SCHEDULER, f"{_RANKS} send_to_tokenizer")
_PS_READS = (
    f"{SCHEDULER}.ps",
    *attributes("sglang.srt.distributed.parallel_state_wrapper:ParallelState", _RANKS),
)
_CONTEXT_READS = ("sglang.srt.runtime_context:RuntimeContext.resolved_server_args_dict",)
_COMPONENT_READS = (
    *attributes(SCHEDULER, "pool_stats_observer ipc_channels"),
    f"{COMPONENT}.ipc_channels:SchedulerIpcChannels.send_to_tokenizer",
    f"{COMPONENT}.pool_stats_observer:SchedulerPoolStatsObserver.get_pool_stats",
    f"{COMPONENT}.pool_stats_observer:PoolStats.get_kv_token_stats",
)
_KINDS = "is_hybrid_swa is_hybrid_ssm _get_token_info _get_swa_token_info _get_mamba_token_info"

_ps = attrgetter("ps")
_own_sender = attrgetter("send_to_tokenizer")
_channel = attrgetter("ipc_channels.send_to_tokenizer")

# fmt: off
LAYOUTS = (
    Layout(FIRST,         vars,           _own_ranks,    _usage_by_kind,  _own_sender,
           _OWN_READS + attributes(SCHEDULER, _KINDS)),
    Layout(POOL_STATS,    vars,           _own_ranks,    _own_usage,      _own_sender,
           _OWN_READS + attributes(SCHEDULER, "get_pool_stats")),
    Layout(COMPONENTS,    vars,           _ps,           _observed_usage, _channel,
           _COMPONENT_READS + _PS_READS),
    Layout(RESOLVED_ARGS, _resolved_args, _ps,           _observed_usage, _channel,
           _COMPONENT_READS + _PS_READS + _CONTEXT_READS),
    Layout(GLOBAL_RANKS,  _resolved_args, _global_ranks, _observed_usage, _channel,
           _COMPONENT_READS + _CONTEXT_READS),
)
# fmt: on


def anchors(target: str, handler: Function, reads: tuple[str, ...]) -> tuple[Hook, ...]:
    """A hook for each layout, whose handler is given that layout first."""
    ends = [*(layout.since for layout in LAYOUTS[1:]), None]
    return tuple(
        Hook(
            target,
            functools.partial(handler, layout),
            reads + layout.reads,
            since=layout.since,
            before=end,
            always=True,
        )
        for layout, end in zip(LAYOUTS, ends)
    )
