"""Ranks of kernel-engine, on the stand-in NPU with its libmspti.so."""

import subprocess

from npu_standin import Machine

KERNELS_IN_A_LAYER = 10  # with its collective


def mspti_env(machine, base):
    """The variables that put a process on `machine`, where it finds MSPTI."""
    env = machine.env(base)
    return env | {"LD_LIBRARY_PATH": f"{env['LD_LIBRARY_PATH']}:{machine.libraries / 'mspti'}"}


class Ranks:
    def __init__(self, daemon, folder, count=2, **env):
        """`daemon` may be a list, with one for each rank."""
        daemons = daemon if isinstance(daemon, list) else [daemon] * count
        self.machine = Machine(daemons[0].prefix, folder)
        program = self.machine.libraries / "mspti/kernel-engine"
        env |= mspti_env(self.machine, daemons[0].env)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.processes = [
            subprocess.Popen([program, str(rank), str(count)], env=own.env | env, **pipes)
            for rank, own in enumerate(daemons)
        ]

    def run(self, steps, layers=2, kernel_ns=20_000, host_ns=0):
        """The last two may be lists, with a value for each rank."""
        for rank, process in enumerate(self.processes):
            own = (it[rank] if isinstance(it, list) else it for it in (kernel_ns, host_ns))
            print(steps, layers, *own, file=process.stdin, flush=True)
        for process in self.processes:
            assert process.stdout.readline() == "done\n"

    def beside_truth(self, daemon, rank):
        """The kernels of the latest session and of the device, with their engine steps.

        The clocks are read apart, so starts count from the first.
        """
        truth = self.machine.tasks("kernel", "collective", device=rank)
        stored = daemon.sql(
            "SELECT name, stream, engine_step, duration_ns, start_ns - min(start_ns) OVER () "
            "FROM operators LEFT JOIN (SELECT id, engine_step FROM batches) ON id = batch_id "
            "WHERE rank = ? ORDER BY 5",
            rank,
        )
        first_ns = truth[0].start_ns
        return stored, [
            (it.name, it.stream, it.step, it.end_ns - it.start_ns, it.start_ns - first_ns)
            for it in truth
        ]

    def leave(self):
        """Lets them end by themselves, and gives their exit statuses."""
        for process in self.processes:
            process.communicate(timeout=60)
        return [process.returncode for process in self.processes]

    def close(self):
        for process in self.processes:
            if process.returncode is None:
                process.kill()
                process.communicate()
