"""Each row is a function that takes the rig and yields lines of the table."""

from . import (
    agent,
    control,
    diagnosis,
    fleet,
    importing,
    page,
    readers,
    recording,
    resting,
    serving,
    telemetry,
)

DEFAULT_ROWS = {
    "span": agent.span,
    "threads": agent.threads,
    "python": agent.python,
    "mindie": agent.mindie,
    "vllm": serving.vllm,
    "throughput": recording.throughput,
    "recorder": recording.recorder,
    "burst": recording.burst,
    "start": control.start,
    "stop": control.stop,
    "hour": control.hour,
    "export": recording.export,
    "import": importing.imports,
    "diagnose": diagnosis.diagnose,
    "analysis": diagnosis.analysis,
    "readers": readers.readers,
    "scrape": telemetry.scrape,
    "archive": telemetry.archive,
    "otlp": telemetry.otlp,
    "fleet": fleet.start,
    "merge": fleet.merge,
    "merge-many": fleet.merge_many,
    "merge-minute": fleet.merge_minute,
    "page": page.page,
    "idle": resting.idle,
}
ROWS = {**DEFAULT_ROWS, "clock": resting.clock}
