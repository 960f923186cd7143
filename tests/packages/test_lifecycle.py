"""Install, upgrade and removal, under systemd, with an engine that runs through it all."""

import re

import pytest

import job
from built import find_package, run, under_glibc_2_28
from harness import ROOT
from harness.support import wait_until

CONFIG = "/etc/npuprof/npuprofd.conf"
PYTHON = "/usr/lib/npuprof/python"
# What the manual gives to `docker run`.
CONTAINER = f"""
mkdir -p /opt/npuprof
mount --bind -o ro {PYTHON} /opt/npuprof
mount --bind /run/npuprof /run/npuprof
PYTHONPATH=/opt/npuprof exec setpriv --reuid 4321 --regid 4321 --clear-groups "$@"
"""
SEEN_BY_A_NEW_WORKER = """
    import subprocess
    code = "from importlib.metadata import distributions as all\\n"
    code += "print(*(d.version for d in all() if d.metadata['Name'] == 'npuprof'))"
    result = subprocess.check_output([*{python!r}, "-c", code], text=True).split()
"""


class Deb:
    def __init__(self, node, folder):
        self.node, package = node, find_package("*_amd64.deb")
        self.old, self.new = node.add(self.make_older(package, folder)), node.add(package)
        apt = "apt-get install --yes --no-install-recommends"
        node.prepare(f"apt-get update; {apt} systemd; {apt} --download-only {self.old}")

    @staticmethod
    def make_older(package, folder):
        """With another version, other metadata for Python, and another default configuration."""
        tree = folder / "older"
        run("dpkg-deb", "--raw-extract", package, tree)
        (metadata,) = tree.glob(f"{PYTHON[1:]}/*.dist-info")
        for path in (tree / "DEBIAN/control", metadata / "METADATA"):
            path.write_text(re.sub(r"(?m)^Version: .*", "Version: 0.0.1", path.read_text()))
        metadata.rename(metadata.with_name("npuprof-0.0.1.dist-info"))
        (tree / CONFIG[1:]).write_text("# An older default.\n")
        (tree / "DEBIAN/md5sums").unlink()
        run("dpkg-deb", "-Znone", "--build", tree, folder / "older.deb")
        return folder / "older.deb"

    def install(self):
        self.node.shell(f"apt-get install --yes --no-install-recommends {self.old}")

    def upgrade(self):
        self.node.shell(f"dpkg --unpack {self.new}")
        assert_a_replaced_sampler_serves(self.node)
        self.node.shell("dpkg --force-confold --configure npuprof")

    def remove(self):
        self.node.shell("apt-get remove --yes npuprof")
        assert "dcmi = sim" in self.node.path(CONFIG).read_text()
        self.node.shell("apt-get purge --yes npuprof")
        assert not self.node.path(CONFIG).parent.exists()


class Rpm:
    """On Debian, so rpm cannot see the libraries that apt has installed."""

    def __init__(self, node, folder):
        run(ROOT / "scripts/package", "rpm", "--release", 0, "--output", folder)
        self.node, self.old = node, node.add(next(folder.glob("*.x86_64.rpm")))
        self.new = node.add(find_package("*.x86_64.rpm"))
        needs = run("dpkg-deb", "--field", find_package("*_amd64.deb"), "Depends").strip()
        apt = "apt-get satisfy --yes --no-install-recommends"
        node.prepare(f"apt-get update; {apt} systemd rpm '{needs}'")

    def install(self):
        self.node.shell(f"rpm --install --nodeps {self.old}")

    def upgrade(self):
        self.node.shell(f"rpm --upgrade --nodeps {self.new}")
        flags = self.node.shell("rpm --query --qf '[%{FILEFLAGS:fflags} %{FILENAMES}\n]' npuprof")
        assert f"cn {CONFIG}" in flags.splitlines()

    def remove(self):
        self.node.shell("rpm --erase npuprof")
        assert "dcmi = sim" in self.node.path(f"{CONFIG}.rpmsave").read_text()


def daemon_pid(node):
    return int(node.shell("systemctl show --value --property MainPID npuprofd"))


def samplers(node):
    """Those of the event loop, which starts them. Other threads may end while they are read."""
    pid = daemon_pid(node)
    return node.shell(f"cat /proc/{pid}/task/{pid}/children").split()


def assert_a_replaced_sampler_serves(node):
    """Between unpacking and the restart, the old daemon may have to start the new sampler."""
    daemon, before = daemon_pid(node), samplers(node)
    assert node.shell(f"readlink /proc/{before[0]}/exe").endswith("(deleted)")
    node.shell(f"kill -KILL {' '.join(before)}")

    wait_until(lambda: set(samplers(node)) - set(before), "a new sampler")
    sample = "npuprof run -- sleep 0.5 && npuprof sql latest 'SELECT metric FROM samples'"
    wait_until(lambda: node.succeeds(f"{sample} | grep npu.power_w"), "the devices' samples")
    assert daemon_pid(node) == daemon


def assert_installed(node):
    assert node.shell("systemctl is-active npuprofd; systemctl is-enabled npuprofd")
    assert node.shell(f"stat --format %U /proc/{daemon_pid(node)}") == "npuprof"
    assert "HwHiAiUser" in node.shell("id npuprof")
    for page in ("man1/npuprof.1.gz", "man8/npuprofd.8.gz"):
        assert ".TH" in node.shell(f"zcat /usr/share/man/{page}")
    assert node.path("/usr/share/bash-completion/completions/npuprof").exists()
    assert list(node.path("/usr/share/zsh").glob("*/_npuprof"))


def assert_only_members_get_in(node):
    node.shell("useradd alice; useradd --groups sudo admin")
    assert node.succeeds("runuser -u admin npuprof sessions")
    assert not node.succeeds("runuser -u alice ls /var/lib/npuprof/sessions")
    refusal = node.shell("! runuser -u alice npuprof sessions 2>&1")
    node.shell(refusal.partition(": sudo ")[2])
    assert node.succeeds("runuser -u alice npuprof sessions")


@pytest.mark.parametrize("kind", [Deb, pytest.param(Rpm, marks=pytest.mark.release)])
def test_install_upgrade_and_removal(kind, node, oldest, start_agent, use_python, tmp_path):
    package = kind(node, tmp_path)
    node.boot(f"--bind-ro={oldest}:/opt/oldest")
    package.install()
    assert_installed(node)
    assert_only_members_get_in(node)
    node.shell(f"printf 'dcmi = sim\nagent_timeout = 20s\n' >>{CONFIG}; systemctl restart npuprofd")
    edited = node.path(CONFIG).read_text()

    python = under_glibc_2_28("/opt/oldest", "/opt/oldest/bin/python3")
    node.path("/root/container").write_text(CONTAINER)
    use_python(*node.enter, "unshare --mount --pid --fork sh -e /root/container", *python)
    engine = start_agent(node)
    first = job.profile(node, engine)
    node.shell("npuprof report latest -o /root/report.html; grep -q uPlot /root/report.html")
    node.shell(f"PYTHONPATH={PYTHON} {' '.join(python)} -c 'import npuprof'")  # leaves bytecode
    assert node.path(f"{PYTHON}/npuprof/__pycache__").exists()

    before = daemon_pid(node)
    package.upgrade()

    assert daemon_pid(node) != before
    assert_installed(node)
    assert node.path(CONFIG).read_text() == edited
    job.assert_whole(node.npuprof(f"show {first}"))
    second = job.profile(node, engine)
    version = node.shell("npuprof --version").split()[-1]
    assert engine.run(SEEN_BY_A_NEW_WORKER.format(python=python)) == [version]

    # A window that is open is closed properly.
    last = node.start()["session"]["id"]
    job.load(engine)
    package.remove()

    assert not node.succeeds("systemctl is-active npuprofd")
    assert not node.path("/usr/lib/npuprof").exists()
    assert not list(node.path("/etc/systemd").rglob("npuprofd.service"))
    assert engine.run("result = npuprof.enabled()") is False
    package.install()
    for session in (first, second, last):
        summary = node.npuprof(f"show {session}")
        assert summary["session"]["state"] == "complete"
        job.assert_whole(summary)
