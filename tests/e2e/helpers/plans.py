"""Sessions of virtual_vllm.py, plans made from them, and the reruns that are their truth."""

import json
import shutil
import sqlite3
import statistics
import subprocess
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import vllm_server
from harness import Daemon

SETTINGS = {
    "max_num_seqs": 32,
    "max_num_batched_tokens": 1024,
    "num_gpu_blocks_override": 4000,
    "enable_prefix_caching": False,
}
LOAD = {"requests": 150, "input": 300, "output": 40, "dataset": 0}
# The most that each figure's mean absolute error should be.
AIMS = {
    "throughput/output_tokens_per_s": 0.05,
    "tpot_ms/mean": 0.05,
    "e2e_ms/mean": 0.05,
    "ttft_ms/p50": 0.15,
    "ttft_ms/p99": 0.20,
}
CAPACITY_AIM = 0.1


def scenario(kind="sync", law="linear", seed=0, load=(), **settings):
    return {
        "kind": kind,
        "law": law,
        "seed": seed,
        "load": LOAD | dict(load),
        "settings": SETTINGS | settings,
    }


def changed(base, seed, load=(), **settings):
    """The same dataset and law, with other luck."""
    replaced = ("rate", "clients") if {"rate", "clients"} & set(load) else ()
    kept = {key: value for key, value in base["load"].items() if key not in replaced}
    return base | {"seed": seed, "load": kept | dict(load), "settings": base["settings"] | settings}


def options(load=(), **settings):
    """What asks `npuprof plan` for the same change."""
    flags = {"rate": "--rate", "clients": "--concurrency", "replicas": "--replicas"}
    words = [f"{flags[key]}={value}" for key, value in dict(load).items() if key in flags]
    return words + [f"--set={name}={value}" for name, value in settings.items()]


def at(figures, path):
    group, name = path.split("/")
    return figures[group][name]


def ask(npuprof, session, *words):
    """The plan, also if it cannot tell."""
    command = npuprof.words("plan", session, "--json", *words)
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)


def mean_size(errors):
    return statistics.mean(map(abs, errors))


class Score:
    """Errors as shares, by the column of a table and then by figure."""

    def __init__(self):
        self.columns = defaultdict(lambda: defaultdict(list))

    def compare(self, column, figures, truth):
        for path in AIMS:
            self.columns[column][path].append(at(figures, path) / at(truth, path) - 1)

    def check_interval(self, column, predicted, truth):
        for path in AIMS:
            low, high = (at(predicted["interval"][end], path) for end in ("low", "high"))
            self.columns[column][path].append(low <= at(truth, path) <= high)

    def mean(self, column, path):
        return mean_size(self.columns[column][path])

    def assert_aims_are_met(self, capacity_errors):
        for path, aim in AIMS.items():
            assert self.mean("Predicted", path) <= aim, path
            assert 0.8 <= self.mean("In the interval", path) <= 0.98, path
        assert mean_size(capacity_errors) <= CAPACITY_AIM

    def table(self):
        rows = [["Figure", *self.columns], ["---"] * (1 + len(self.columns))]
        for path in AIMS:
            cells = [f"{100 * self.mean(column, path):.1f} %" for column in self.columns]
            rows.append([f"`{path.replace('/', '.')}`", *cells])
        rows.append(["Cases", *(str(len(column[path])) for column in self.columns.values())])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


class Engine:
    def __init__(self, daemon, process, folder):
        self.daemon, self.process, self.folder = daemon, process, folder

    def run(self, scenario, is_recorded=False):
        print(
            json.dumps(scenario | {"is_recorded": is_recorded}), file=self.process.stdin, flush=True
        )
        answer = next((line for line in self.process.stdout if line[0] == "{"), None)  # or a log
        assert answer, (self.folder / "vllm.log").read_text()[-4000:]
        return json.loads(answer)

    def record(self, scenario):
        """Gives the session's file, with its window stretched over the virtual time."""
        self.daemon.start(stack_hz=0)  # they would show the real time's work in virtual steps
        figures = self.run(scenario, is_recorded=True)
        assert self.daemon.stop()["receipt"]["events"]["dropped"] == 0
        path = Path(shutil.copy(self.daemon.session_path(), self.folder))
        path.chmod(0o600)
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(
                "UPDATE session SET duration_ns = (SELECT max(end_ns) + 1000 FROM batch_rows)"
            )
        return path, figures


@contextmanager
def virtual_engine(prefix, folder):
    vllm_server.require("0.10.2")
    command = [*vllm_server.python(), Path(__file__).with_name("virtual_vllm.py")]
    ascend = {"VLLM_ASCEND_PATH": str(vllm_server.RELEASES_DIR / "0.10.2/packages")}
    with closing(Daemon(prefix, folder).launch()) as daemon, (folder / "vllm.log").open("w") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        with subprocess.Popen(command, env=daemon.env | ascend, **pipes) as process:
            yield Engine(daemon, process, folder)
