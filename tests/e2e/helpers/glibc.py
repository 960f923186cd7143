"""Symbol versions, of any architecture's files."""

import re
import subprocess

OLDEST = (2, 28)
AGENTS = [
    "lib/libnpuprof.so.1",
    "lib/npuprof/python/npuprof/_agent.abi3.so",
    "lib/npuprof/mindie/libms_service_profiler.so",
]


def is_too_new(version):
    """Also true of those that are no number, such as GLIBC_ABI_DT_RELR."""
    numbers = re.fullmatch(r"GLIBC_([\d.]+)", version)
    return not numbers or tuple(map(int, numbers[1].split("."))) > OLDEST


def newer_than_oldest(path):
    text = subprocess.check_output(["readelf", "--wide", "--dyn-syms", "-V", path], text=True)
    needs = re.findall(r"Name: (\S+)  Flags", text.partition("Version needs section")[2])
    assert needs, text
    return [
        name
        for version in filter(is_too_new, needs)
        for name in re.findall(rf"\w+@{re.escape(version)}\b", text) or [version]
    ]
