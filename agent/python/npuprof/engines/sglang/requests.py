"""What both the front and the scheduler need to know about SGLang's requests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import npuprof

from ..hooks import attributes

ABORT_READS = attributes("sglang.srt.managers.io_struct:AbortReq", "rid finished_reason")
WARM_UP_READS = attributes("sglang.srt.sampling.sampling_params:SamplingParams", "n max_new_tokens")


def is_probe(request_id: str) -> bool:
    """/health makes the model generate a token. That is no client's request."""
    return request_id.startswith("HEALTH_CHECK")


def looks_like_warm_up(request: Any) -> bool:
    """Before several samples, SGLang sends their prompt alone, to have it cached.

    The scheduler reports no request that looks like that. Only the front can tell one from a
    client's own that asks for no tokens, so it reports those.
    """
    params = request.sampling_params
    return bool(params.max_new_tokens == 0 and params.n > 1)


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
