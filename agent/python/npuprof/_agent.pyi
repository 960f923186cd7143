from collections.abc import Callable
from typing import Any, TypeVar, final

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Count = int | None

# start_ns, engine_step, kv_usage, scheduler, running, waiting, kv_blocks, draft_tokens, graph_mode,
# held_by
_Batch = tuple[_Count, _Count, float, int, _Count, _Count, _Count, _Count, int, int]

VERSION: str

@final
class Span:
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
    def __call__(self, function: _Function, /) -> _Function: ...

def open(
    instance: str | None,
    role: str | None,
    rank: int,
    ring_size: int,
    socket_path: str | None,
    instance_id: str | None,
    /,
) -> None: ...
def close() -> None: ...
def describe(key: str, value: str, /) -> None: ...
def redact(text: str, /) -> str: ...
def enabled() -> bool: ...
def detail() -> int: ...
def now() -> int: ...
def window_open(parameters: str, /) -> tuple[int, bytes, int]: ...
def window_close() -> tuple[int, bytes, int]: ...
def operator_order() -> str | None: ...
def operator_report(parameters: str, file: int, /) -> tuple[int, bytes, int]: ...
def span(name: str, /) -> Span: ...
def span_begin(name: str, /) -> None: ...
def span_end() -> None: ...
def span_record(
    name: str, start_ns: int, end_ns: int | None, attributes: dict[str, int | float | str], /
) -> None: ...
def counter(name: str, value: float, /) -> None: ...
def request_record(
    kind: int,
    id: str,
    time_ns: int | None,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    cached_tokens: int | None = None,
    reason: str | None = None,
    caller_id: str | None = None,
    remote_kv_ns: int | None = None,
    /,
) -> None: ...
def tokens_record(outputs: tuple[object, ...], time_ns: int | None, /) -> None: ...
def batch_begin(batch: _Batch, members: tuple[object, ...], /) -> int: ...
def step_record(
    engine_step: _Count,
    host_start_ns: int,
    host_launched_ns: _Count,
    host_end_ns: _Count,
    device_start_ns: _Count,
    device_launched_ns: _Count,
    device_end_ns: _Count,
    graph_mode: int,
    padded_tokens: _Count,
    is_dummy: bool,
    /,
) -> None: ...
def batch_end(handle: int, time_ns: int | None, accepted_tokens: int | None, /) -> None: ...
def hooked(
    original: Callable[..., Any],
    handler: Callable[..., Any],
    while_off: Callable[[Any], object] | None,
    on_error: Callable[[Exception], object],
    is_always_on: bool,
    /,
) -> Callable[..., Any]: ...
def sglang_batch_begin(
    batch: _Batch,
    ids: list[str],
    tokens: list[int],
    sequence_lengths: list[_Count],
    prefill_count: int,
    /,
) -> int: ...
def sglang_tokens_record(
    ids: list[str], before: list[int], after: list[int], time_ns: int, /
) -> int: ...
def vllm_batch_begin(
    batch: _Batch,
    ids: list[str],
    computed: list[int],
    tokens: dict[str, int],
    prefill_ends: dict[str, int],
    /,
) -> int: ...
def vllm_tokens_record(outputs: list[Any], time_ns: int, /) -> int: ...
