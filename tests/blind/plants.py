"""What can be done to a running engine. A plant holds while its `applied` context is open."""

import math
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, Optional, Protocol

from engines import NPU_KNOBS, Engine

ONCE = 1e6  # as `every_s`
CFS_PERIOD_US = 100_000


class Plant(Protocol):
    def applied(self, engine: Engine) -> AbstractContextManager[Any]: ...


@dataclass(frozen=True)
class During:
    """A plant for a part of the load. Any other holds from before the warm-up to the end."""

    plant: Plant
    start_s: float
    duration_s: float = math.inf


class InEngine:
    """plugin/sites.py carries these out, at the sites that plugin/sitecustomize.py lists."""

    def applied(self: Any, engine: Engine) -> AbstractContextManager[None]:
        return engine.setting("sites", asdict(self))


@dataclass(frozen=True)
class Work(InEngine):
    """A Python function that computes, or that blocks, at each visit or every so often."""

    site: str
    function: str
    ms: float
    blocks: bool = False
    every_s: float = 0
    rank: Optional[int] = None


@dataclass(frozen=True)
class Garbage(InEngine):
    """Real full collections, of a heap with so many more objects."""

    site: str
    objects: int
    every_s: float
    rank: Optional[int] = None


@dataclass(frozen=True)
class SlowLink(InEngine):
    """Each load from the remote cache takes this long, in the background."""

    ms: float
    site: str = "link"
    rank: None = None


@dataclass(frozen=True)
class SlowDevice:
    factor: float
    rank: Optional[int] = None

    def applied(self, engine: Engine) -> AbstractContextManager[None]:
        if engine.setup.engine != "ascend":
            return engine.setting("sites", {"site": "device", **asdict(self)})
        knobs = {name: NPU_KNOBS[name] * self.factor for name in ("device_ms", "token_us")}
        return engine.setting("knobs", (self.rank, knobs))


@dataclass(frozen=True)
class Knob:
    """One of the ascend rig's."""

    name: str
    value: Any
    rank: Optional[int] = None

    def applied(self, engine: Engine) -> AbstractContextManager[None]:
        return engine.setting("knobs", (self.rank, {self.name: self.value}))


@dataclass(frozen=True)
class Chips:
    """Settings of the simulated driver. They change its readings alone."""

    settings: str

    def applied(self, engine: Engine) -> AbstractContextManager[None]:
        return engine.setting("chips", self.settings)


@dataclass(frozen=True)
class Mark:
    name: str

    @contextmanager
    def applied(self, engine: Engine) -> Iterator[None]:
        engine.daemon.cli("mark", self.name, check=True)
        yield


@dataclass(frozen=True)
class Freeze:
    """All the engine's processes stand still."""

    @contextmanager
    def applied(self, engine: Engine) -> Iterator[None]:
        os.killpg(engine.server.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(engine.server.process.pid, signal.SIGCONT)


@dataclass(frozen=True)
class Quota:
    cores: float

    @contextmanager
    def applied(self, engine: Engine) -> Iterator[None]:
        quota = engine.cgroup / "cpu.cfs_quota_us"
        quota.write_text(str(round(self.cores * CFS_PERIOD_US)))
        try:
            yield
        finally:
            quota.write_text("-1")


@dataclass(frozen=True)
class Neighbours:
    """The engine is bound to one core, which so many busy processes share."""

    count: int

    @contextmanager
    def applied(self, engine: Engine) -> Iterator[None]:
        def bind(cores: set[int]) -> None:
            for thread in engine.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread, cores)

        cores = os.sched_getaffinity(0)
        with ExitStack() as stack:
            stack.callback(bind, cores)
            bind({min(cores)})
            for _ in range(self.count):
                command = [sys.executable, "-c", "while True: pass"]
                # Linux may share a core out by session, so each gets its own.
                busy = stack.enter_context(subprocess.Popen(command, start_new_session=True))
                stack.callback(busy.kill)
                os.sched_setaffinity(busy.pid, {min(cores)})
            yield
