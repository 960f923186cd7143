"""A KV connector whose remote node has the first block of every prompt, and takes its time."""

import time
from dataclasses import dataclass

from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.v1.outputs import KVConnectorOutput

REMOTE_TOKENS = 16
TRANSFER_SECONDS = 0.05


@dataclass
class Loads(base.KVConnectorMetadata):
    request_ids: list


class SlowConnector(base.KVConnectorBase_V1):
    """The scheduler's side."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.loads = []

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        is_remote = num_computed_tokens == 0 and request.num_prompt_tokens > REMOTE_TOKENS
        return (REMOTE_TOKENS, True) if is_remote else (0, False)

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        if num_external_tokens:
            self.loads.append(request.request_id)

    def build_connector_meta(self, scheduler_output):
        loads, self.loads = self.loads, []
        return Loads(loads)

    def _do_nothing(self, *args, **kwargs):
        pass

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = _do_nothing


class Transfers:
    """The worker's side."""

    def __init__(self):
        self.deadlines = {}

    def poll(self, scheduler_output):
        if scheduler_output.kv_connector_metadata is None:
            return None
        now = time.monotonic()
        for request_id in scheduler_output.kv_connector_metadata.request_ids:
            self.deadlines[request_id] = now + TRANSFER_SECONDS
        arrived = {name for name, deadline in self.deadlines.items() if deadline <= now}
        self.deadlines = {k: v for k, v in self.deadlines.items() if k not in arrived}
        return KVConnectorOutput(finished_recving=arrived)
