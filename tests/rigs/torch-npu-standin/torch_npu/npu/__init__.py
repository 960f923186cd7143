"""torch.npu"""

from .devices import (
    current_device,
    device_count,
    get_device_name,
    is_available,
    is_initialized,
    set_device,
)
from .graphs import NPUGraph, graph, graph_pool_handle, is_current_stream_capturing
from .streams import Event, Stream, current_stream, default_stream, set_stream, stream, synchronize

__all__ = [
    "Event",
    "NPUGraph",
    "Stream",
    "current_device",
    "current_stream",
    "default_stream",
    "device_count",
    "get_device_name",
    "graph",
    "graph_pool_handle",
    "is_available",
    "is_current_stream_capturing",
    "is_initialized",
    "set_device",
    "set_stream",
    "stream",
    "synchronize",
]
