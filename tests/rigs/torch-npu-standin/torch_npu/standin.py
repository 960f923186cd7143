"""What the real torch_npu lacks: work of a chosen length, on the current stream."""

from ._runtime import intern, launch_failures, with_gil, without_gil
from .npu import current_stream


def _ns(time_us):
    return round(time_us * 1000)


def launch(name, device_us, host_us=0, count=1, spin=False):
    """Queues `count` kernels. Before each the host sleeps for `host_us`, or spins with the GIL."""
    library = without_gil if host_us and not spin else with_gil
    stream = current_stream()._handle
    library.standin_launch(stream, intern(name), _ns(device_us), _ns(host_us), count, spin)


def collective(size, device_us=20, name="hcom_allReduce_", group="world", elements=0):
    """Returns at once. On the devices, it ends `device_us` after the last of `size` ranks came."""
    stream = current_stream()._handle
    with_gil.standin_collective(stream, intern(name), _ns(device_us), intern(group), size, elements)


def fail(name):
    """Queues an operator whose launch fails. The next record or synchronize() raises that."""
    launch_failures.append(f"The current working operator name is {name}.")


def stall():
    """Queues a kernel that runs until some process of the machine calls resume()."""
    with_gil.standin_stall(current_stream()._handle)


def resume():
    with_gil.standin_resume()


def set_step(number):
    """The timeline gives this number to the tasks and calls that follow."""
    with_gil.standin_set_step(number)
