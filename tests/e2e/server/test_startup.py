"""The daemon as a service: its configuration, what stops it from starting, and systemd."""

import json
import os
import re
import signal
import socket
import subprocess

import pytest

from harness import ROOT, wait_until

UNIT = "lib/systemd/system/npuprofd.service"


def refusal(daemon):
    run = subprocess.run(daemon.command, capture_output=True, text=True, timeout=60)
    assert run.returncode == 1, run.stderr
    return run.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("max_duraton = 5m", "unknown setting 'max_duraton'"),
        ("max_duration = soon", "'max_duration' must be a time"),
        ("max_duration 5m", "expected 'key = value'"),
        ("keep_for = 1d", "set twice"),
        ("listen = 9910", "ADDRESS:PORT"),
        ("allow_from = 10.0.0.0/33", "'10.0.0.0/33'"),
        ("socket_mode = 0999", "octal"),
    ],
)
def test_a_bad_configuration_line_is_named_with_its_number(start_daemon, line, words):
    daemon = start_daemon(launch=False, config=f"# a comment\nkeep_for = 2d\n{line}\n")
    message = refusal(daemon)

    assert f"{daemon.config}, line 3" in message
    assert words in message


def test_the_commented_configuration_is_whole_and_right(prefix, start_daemon):
    text = (prefix / "share/doc/npuprof/npuprofd.conf").read_text()
    settings = dict(re.findall(r"^#(\w+) = (.*)$", text, re.MULTILINE))
    known = re.findall(r'{ "(\w+)", PARAM_', (ROOT / "daemon/base/config/config.c").read_text())
    assert sorted(settings) == sorted(known)

    files = ("token_file", "tls_certificate", "tls_key", "webhook_file")
    config = "".join(f"{k} = {v}\n" for k, v in settings.items() if k not in files)
    subprocess.run([*start_daemon(launch=False, config=config).command, "--check"], check=True)


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_file_saved_on_another_system_reads_the_same(start_daemon, end):
    daemon = start_daemon(config=f'\ufeff\tdcmi=none  # why{end}{end}sample_hz\u3000=\xa0"7"{end}')
    daemon.start()
    daemon.stop()

    assert daemon.sql("SELECT sample_hz FROM session") == [(7,)]
    assert daemon.get("/status")["driver"]["simulated"], "the flag overrides the file"


def test_a_port_in_use_is_named_and_its_owner_left_alone(daemon, start_daemon):
    daemon.start()
    second = start_daemon(launch=False)
    second.port = daemon.port

    assert f"127.0.0.1:{daemon.port}: Address already in use" in refusal(second)
    assert daemon.stop()["session"]["state"] == "complete"


def test_an_unwritable_state_folder_is_named(start_daemon, tmp_path):
    (tmp_path / "file").touch()
    message = refusal(start_daemon(launch=False, state=tmp_path / "file/state"))

    assert f"state folder {tmp_path}/file/state: Not a directory" in message


def test_systemd_hears_of_each_stage(start_daemon):
    daemon = start_daemon(launch=False)
    path = str(daemon.socket.with_name("notify"))
    daemon.extra_env = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "200000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path)
        systemd.settimeout(60)

        def hear(word):
            wait_until(lambda: word in systemd.recv(4096).decode().split("\n"), word)

        daemon.launch()
        hear("READY=1")
        assert daemon.socket.is_socket()
        for _ in range(3):
            hear("WATCHDOG=1")
        daemon.process.send_signal(signal.SIGHUP)
        hear("RELOADING=1")
        hear("READY=1")
        daemon.process.terminate()
        hear("STOPPING=1")
    daemon.terminate()


def test_a_reload_whose_file_hangs_holds_nothing_up(start_daemon):
    daemon = start_daemon(dcmi="none")
    daemon.config.unlink()
    os.mkfifo(daemon.config)
    daemon.process.send_signal(signal.SIGHUP)
    with daemon.config.open("w") as file:  # once the daemon has opened it
        daemon.start()
        assert daemon.stop()["session"]["state"] == "complete"
        file.write("min_free_space = 1M")

    wait_until(lambda: daemon.get("/status")["storage"]["min_free_bytes"] == 1 << 20)


def test_the_journal_gets_priorities(start_daemon, tmp_path):
    with open(tmp_path / "journal", "w+") as journal:
        status = os.fstat(journal.fileno())
        env = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        subprocess.run(start_daemon(launch=False, config="x").command, stderr=journal, env=env)

    assert (tmp_path / "journal").read_text().startswith("<3>")


def test_systemd_accepts_the_unit_and_finds_it_hardened(prefix):
    def analyze(*words):
        command = ["systemd-analyze", *words, prefix / UNIT]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    assert "npuprofd" not in analyze("verify").stderr
    report = json.loads(analyze("security", "--offline=true", "--json=short").stdout)
    passed = {row["json_field"] for row in report if row["set"]}
    assert {"UserOrDynamicUser", "NoNewPrivileges", "CapabilityBoundingSet_CAP_SYS_ADMIN"} <= passed
    analyze("security", "--offline=true", "--threshold=45")


def test_the_unit_has_nothing_that_would_claim_or_hide_the_npus(prefix):
    harmful = re.compile(
        r"Private\w+|DynamicUser|Protect(System|Home|Proc|Kernel\w+|ControlGroups|Clock)|ProcSubset"
        r"|\w+Paths|TemporaryFileSystem|Root(Directory|Image)|Mount\w+|LogNamespace|Device\w+"
    )
    settings = dict(re.findall(r"^(\w+)=(.*)$", (prefix / UNIT).read_text(), re.MULTILINE))

    assert [key for key in settings if harmful.fullmatch(key)] == []
    assert settings["RuntimeDirectoryPreserve"] == "yes"


def test_sysusers_makes_the_units_user(prefix, tmp_path):
    (tmp_path / "etc").mkdir()
    command = ["systemd-sysusers", "--dry-run", f"--root={tmp_path}"]
    command.append(prefix / "lib/sysusers.d/npuprof.conf")

    assert "user 'npuprof'" in subprocess.run(command, capture_output=True, text=True).stderr
