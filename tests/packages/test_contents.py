"""What is in each package, for both architectures."""

import gzip
import zipfile

import pytest

from built import find_package, run, unpack
from glibc import AGENTS, newer_than_oldest
from harness import ROOT

release = pytest.mark.release


def unpack_any(package, folder):
    if package.suffix == ".deb":
        unpack(package, folder)
    elif package.suffix == ".rpm":
        run("sh", "-ec", 'rpm2archive - <"$0" | tar -xz', package, cwd=folder)
    else:
        zipfile.ZipFile(package).extractall(folder)


@pytest.mark.parametrize(
    ("pattern", "machine"),
    [
        ("*_amd64.deb", "X86-64"),
        ("*_x86_64.whl", "X86-64"),
        pytest.param("*.x86_64.rpm", "X86-64", marks=release),
        pytest.param("*_arm64.deb", "AArch64", marks=release),
        pytest.param("*_aarch64.whl", "AArch64", marks=release),
        pytest.param("*.aarch64.rpm", "AArch64", marks=release),
    ],
)
def test_a_package_has_agents_for_its_machine_and_glibc_2_28(pattern, machine, tmp_path):
    package = find_package(pattern)
    unpack_any(package, tmp_path)
    is_wheel = package.suffix == ".whl"

    for name in ["_agent.abi3.so"] if is_wheel else [path.split("/")[-1] for path in AGENTS]:
        library = next(tmp_path.rglob(name))
        assert machine in run("readelf", "--file-header", library)
        assert newer_than_oldest(library) == []
    if not is_wheel:
        manual = gzip.decompress((tmp_path / "usr/share/man/man1/npuprof.1.gz").read_bytes())
        assert b"reconcile" in manual, "a cross build must run the command, to list its verbs"


@release
@pytest.mark.parametrize("pattern", ["*_amd64.deb", "*_arm64.deb"])
def test_lintian(pattern):
    run("lintian", "--allow-root", "--fail-on", "error,warning", find_package(pattern))


@release
def test_rpmlint():
    packages = find_package("*.src.rpm"), find_package("*.x86_64.rpm")

    run("rpmlint", "--strict", "--rpmlintrc", ROOT / "etc/packaging/rpmlintrc", *packages)


@release
def test_the_aarch64_deb_does_the_main_job(tmp_path):
    prefix = unpack(find_package("*_arm64.deb"), tmp_path)

    run(ROOT / "scripts/test-aarch64", "--prefix", prefix)
