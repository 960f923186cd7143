"""What the rows share: daemons, probes, interleaved rounds, and what a process uses."""

import contextlib
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import Daemon, assert_balanced

HERE = Path(__file__).parent
TRIES = 3
ROOMY = "max_duration = 24h\nmax_session_size = 64G\nkeep_size = 64G\n"


class UnavailableError(Exception):
    """A row cannot be measured here. The message says what it lacks."""


@dataclass
class Rig:
    build: Path
    folder: Path
    is_quick: bool

    def pick(self, full, quick):
        return quick if self.is_quick else full

    def probe(self, name):
        path = self.build / "tests/bench" / name
        if not path.exists():
            raise UnavailableError(f"{name} was not built")
        return path

    def new_folder(self):
        return tempfile.TemporaryDirectory(dir=self.folder)

    @contextlib.contextmanager
    def daemon(self, **options):
        """With 8 simulated devices, and its defaults but for the limits on a session."""
        with self.new_folder() as folder:
            daemon = Daemon(self.build / "prefix", folder, config=ROOMY, **options)
            with contextlib.closing(daemon):
                yield daemon.launch()

    def interleave(self, contenders, rounds):
        """Calls each function once a round, to and fro, and gathers the results by name."""
        results = {name: [] for name in contenders}
        for index in range(self.pick(rounds, min(rounds, 2))):
            for name in list(contenders)[:: -1 if index % 2 else 1]:
                results[name].append(contenders[name]())
        return results


def output(*command, **options):
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def captured(daemon, measure):
    """Measures with a capture open. A dropped event costs less, so then it measures again."""
    for _ in range(TRIES):
        daemon.start()
        result = measure()
        events = assert_balanced(daemon.stop())
        daemon.ok("DELETE", "/sessions/latest")
        assert events["stored"], "nothing was recorded"
        if not events["dropped"]:
            return result
    raise UnavailableError(f"events were dropped {TRIES} times running; is the machine busy?")


def threads(pid):
    return Path(f"/proc/{pid}/task").iterdir()


def read_threads(pid, name):
    for thread in threads(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            yield (thread / name).read_text()


def family(pid):
    children = " ".join(read_threads(pid, "children")).split()
    return [pid, *map(int, children)]


def cpu_seconds(pid):
    """Of its living threads and children, to the nanosecond."""
    times = [text for member in family(pid) for text in read_threads(member, "schedstat")]
    return sum(int(text.split()[0]) for text in times) / 1e9


def thread_seconds(tid):
    return int(Path(f"/proc/{tid}/task/{tid}/schedstat").read_text().split()[0]) / 1e9


def memory_mib(pid, key):
    """VmRSS or VmHWM, its children's included. Pages that they share count for each."""
    lines = "".join(Path(f"/proc/{p}/status").read_text() for p in family(pid)).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{key}:")) / 1024


def descendants(pid):
    return [pid, *(each for child in family(pid)[1:] for each in descendants(child))]


@contextlib.contextmanager
def give_own_core(pid):
    """To its main thread, as on a host with cores to spare. All else of ours gets the others."""
    cores = os.sched_getaffinity(0)
    own = {min(cores)}
    if cores == own:
        raise UnavailableError("it takes two cores")
    for member in descendants(os.getpid()):
        for thread in threads(member):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(
                    int(thread.name), own if thread.name == str(pid) else cores - own
                )
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def confine_to_one_core(pid):
    """Returns the other cores. Threads and children that start later inherit the one."""
    core, *others = sorted(os.sched_getaffinity(0))
    for member in family(pid):
        for thread in threads(member):
            os.sched_setaffinity(int(thread.name), {core})
    return others or [core]
