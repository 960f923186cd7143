"""A KV connector for vLLM that has every prompt. It takes time, but moves no data."""

import time
from dataclasses import dataclass
from typing import Any

import sites
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
)


@dataclass
class Loads(KVConnectorMetadata):
    requests: list[str]


class RemoteCache(KVConnectorBase_V1):
    def __init__(self, vllm_config: Any, role: Any) -> None:
        super().__init__(vllm_config, role)
        self.block_size = vllm_config.cache_config.block_size
        self.wanted: list[str] = []  # in the scheduler
        self.arrivals: dict[str, float] = {}  # in the worker

    def get_num_new_matched_tokens(self, request: Any, computed: int) -> tuple[int, bool]:
        stored = (request.num_prompt_tokens - 1) // self.block_size * self.block_size
        return max(stored - computed, 0), stored > computed

    def update_state_after_alloc(self, request: Any, blocks: Any, external_tokens: int) -> None:
        if external_tokens:
            self.wanted.append(request.request_id)

    def build_connector_meta(self, scheduler_output: Any) -> Loads:
        loads, self.wanted = Loads(self.wanted), []
        return loads

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        for request in self._get_connector_metadata().requests:
            sites.visit("load")
            delay_ms = sum(plant["ms"] for plant in sites.plants_at("link").values())
            self.arrivals[request] = time.monotonic() + delay_ms / 1000

    def get_finished(self, finished_req_ids: set[str]) -> tuple[None, set[str]]:
        arrived = {request for request, at in self.arrivals.items() if at <= time.monotonic()}
        for request in arrived:
            del self.arrivals[request]
        return None, arrived

    def wait_for_layer_load(self, layer_name: str) -> None:
        pass

    def save_kv_layer(self, *args: Any, **kwargs: Any) -> None:
        pass

    def wait_for_save(self) -> None:
        pass
