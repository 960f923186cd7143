"""The releases of vLLM at which the hooks change."""

FIRST, NEWEST_CHECKED = "0.7.3", "0.35.0"
V1_RECORDED = "0.9.1"  # the earliest V1 engine that has what we read
CACHED_AS_COLUMNS = "0.9.2"  # scheduled_cached_reqs: from a list of objects to an object of lists
CORE_ARRIVAL = "0.9.2"  # the core learns when a request arrived; until then only the front knows
CONNECTOR_OUTPUT = "0.10.1"  # KVConnectorOutput
DISPATCHER = "0.10.1"  # CudagraphDispatcher chooses between a graph and eager execution
CONTEXT_FUNCTION = "0.11.0"  # create_forward_context(), which comes just before the model
V0_REMOVED = "0.11.0"
ASCEND_SCHEDULER_COPY = "0.11.0", "0.11.1"  # its RecomputeScheduler is no subclass of vLLM's
PREEMPT_METHOD = "0.12.0"  # Scheduler._preempt_request
SAMPLE_TOKENS = "0.11.1"  # a worker's step is two calls
RAY_MOVED = "0.11.1"  # Ray's worker wrapper moves to vllm.v1.executor
RAY_GRAPH_REMOVED = "0.33.0"  # from 0.21.0 it is no longer the default executor for Ray
DISPATCH_FUNCTION = "0.20.0"  # the second model runner asks dispatch_cg_and_sync_dp()
DISPATCHER_REMOVED = "0.34.0"  # with the first model runner
LAUNCHERS = "0.29.0"  # the API server moves to vllm.entrypoints.launchers
