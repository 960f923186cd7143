"""What both the front and the scheduler need to know about SGLang's requests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import npuprof

from ... import _agent
from ..hooks import attributes

ABORT_READS = attributes("sglang.srt.managers.io_struct:AbortReq", "rid finished_reason")
WARM_UP_READS = attributes("sglang.srt.sampling.sampling_params:SamplingParams", "n max_new_tokens")

is_probe, looks_like_warm_up = _agent.sglang_is_probe, _agent.sglang_looks_like_warm_up


def finish(
    request_id: str,
    reason: Mapping[str, Any] | None,
    output_tokens: int | None = None,
    time_ns: int | None = None,
) -> None:
    """SGLang calls a refusal or a failure an abort too, but gives it an HTTP status."""
    if is_probe(request_id):
        return
    name = reason["type"] if reason else "abort"
    if reason and (reason.get("status_code") or 0) >= 400:
        name = "error"
    npuprof.request_finished(request_id, name, output_tokens=output_tokens, time_ns=time_ns)
