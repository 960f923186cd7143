"""A real engine beside a daemon of its own, and the controls that change it while it runs."""

import json
import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sglang_server
import vllm_server
from harness import Daemon
from vllm_ascend_server import AscendServer

PLUGIN = Path(__file__).with_name("plugin")
CPU_CGROUPS = Path("/sys/fs/cgroup/cpu")
NPU_KNOBS = {"device_ms": 32, "token_us": 120, "launch_ms": 8}


@dataclass(frozen=True)
class Setup:
    """What only a restart can change."""

    engine: str  # vllm, sglang or ascend
    options: str = ""
    ranks: int = 1
    release: str = ""  # of SGLang
    graphs: str = ""  # on the ascend rig, as is the next
    is_async: bool = True


class Engine:
    def __init__(self, setup: Setup, prefix: Path, folder: Path, stack: ExitStack) -> None:
        self.setup, self.folder, self.stack = setup, folder, stack
        self.lock = threading.Lock()
        self.settings: dict[str, dict[str, Any]] = {"sites": {}, "chips": {}, "knobs": {}}
        folder.mkdir(parents=True, exist_ok=True)
        self.write_files()
        chips = {"NPUPROF_SIM": f"cards={setup.ranks}", "NPUPROF_SIM_FILE": str(folder / "chips")}
        self.daemon = stack.enter_context(closing(Daemon(prefix, folder, env=chips).launch()))
        self.server = stack.enter_context(self.launch(prefix))

    def launch(self, prefix: Path) -> vllm_server.Server:
        setup, env, log = self.setup, self.daemon.env, self.folder / "engine.log"
        env["PYTHONPATH"] += f"{os.pathsep}{PLUGIN}"
        env |= {"BLIND_ENGINE": setup.engine, "BLIND_CONTROL": str(self.folder / "sites")}
        options = setup.options.split()
        if setup.engine == "ascend":
            shape = setup.graphs, setup.is_async, setup.ranks
            return AscendServer(prefix, env, self.folder, *shape, options)
        if setup.engine == "sglang":
            if setup.ranks > 1:
                env["SGLANG_CPU_OMP_THREADS_BIND"] = "|".join(map(str, range(setup.ranks)))
            return sglang_server.Server(env, log, setup.release, options)
        return vllm_server.Server(env, log, [*options, "-tp", str(setup.ranks)])

    def confine(self) -> None:
        """Gives it a cgroup. Call it at once, so that its processes begin there as in a pod."""
        self.cgroup = CPU_CGROUPS / f"npuprof-blind-{os.getpid()}"
        self.cgroup.mkdir()
        self.stack.callback(self.release)
        (self.cgroup / "cgroup.procs").write_text(str(self.server.process.pid))

    def release(self) -> None:
        for pid in (self.cgroup / "cgroup.procs").read_text().split():
            with suppress(ProcessLookupError):
                (CPU_CGROUPS / "cgroup.procs").write_text(pid)
        self.cgroup.rmdir()

    def wait_until_ready(self) -> None:
        self.server.wait_until_ready()
        self.write_knobs()

    def threads(self) -> Iterator[int]:
        for task in Path("/proc").glob("[0-9]*/task/*"):
            with suppress(ProcessLookupError):
                if os.getpgid(int(task.name)) == self.server.process.pid:
                    yield int(task.name)

    @contextmanager
    def setting(self, control: str, value: Any) -> Iterator[None]:
        key = uuid.uuid4().hex
        with self.lock:
            self.settings[control][key] = value
            self.write_files()
            self.write_knobs()
        try:
            yield
        finally:
            with self.lock:
                del self.settings[control][key]
                self.write_files()
                self.write_knobs()

    def write_files(self) -> None:
        sites, chips = self.settings["sites"], self.settings["chips"].values()
        for name, text in ("sites", json.dumps(sites)), ("chips", " ".join(["load=60", *chips])):
            draft = self.folder / f"{name}.new"
            draft.write_text(text)
            draft.rename(self.folder / name)

    def write_knobs(self) -> None:
        if isinstance(self.server, AscendServer):
            ranks: dict[int, dict[str, Any]] = {rank: {} for rank in range(self.setup.ranks)}
            for chosen, knobs in self.settings["knobs"].values():
                for rank in ranks if chosen is None else [chosen]:
                    ranks[rank] |= knobs
            self.server.tune(**NPU_KNOBS, ranks=ranks)
