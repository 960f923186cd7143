"""The packages, and the trees that scripts/make-root makes."""

import os
import subprocess
from pathlib import Path

from harness import ROOT

SYSROOT = "x86_64-conda-linux-gnu/sysroot"


def run(*words, **options):
    """Returns what the command printed. It must succeed."""
    options = {"text": True, "stdin": subprocess.DEVNULL, "timeout": 1200, **options}
    result = subprocess.run([str(word) for word in words], capture_output=True, **options)
    assert result.returncode == 0, f"{words}\n{result.stdout}{result.stderr}"
    return result.stdout


def find_package(pattern):
    found = Path(os.environ["NPUPROF_DIST"]).glob(pattern)
    (package,) = (path for path in found if "dbgsym" not in path.name)
    return package


def make_root(kind):
    return Path(run(ROOT / "scripts/make-root", kind).strip())


def unpack(deb, folder):
    """Returns a prefix that is laid out as the harness expects."""
    run("dpkg-deb", "--extract", deb, folder)
    for library in folder.glob("usr/lib/*-linux-gnu/libnpuprof.so*"):
        (folder / "usr/lib" / library.name).symlink_to(library)
    return folder / "usr"


def for_glibc_2_28(oldest):
    """The compiler's flags."""
    root = oldest / SYSROOT
    return [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-Wl,-rpath-link,{root}/lib64"]


def under_glibc_2_28(oldest, program):
    """The words that run a program with that loader, and with none of this machine's libraries."""
    libraries = f"{oldest}/{SYSROOT}/lib64"
    loader = f"{libraries}/ld-linux-x86-64.so.2"
    return [loader, "--inhibit-cache", "--library-path", libraries, str(program)]
