"""etc/Dockerfile's steps, carried out in a clean root. It needs no Docker engine."""

import json
import os
from pathlib import Path

import job
from built import under_glibc_2_28
from harness import ROOT


def build(node):
    """Returns the entry point."""
    entry_point = None
    for line in (ROOT / "etc/Dockerfile").read_text().replace("\\\n", "").splitlines():
        verb, _, rest = line.partition(" ")
        if verb == "FROM":
            assert rest == "debian:12-slim"
        elif verb == "COPY":
            pattern, folder = rest.split()
            for file in Path(os.environ["NPUPROF_DIST"]).glob(pattern):
                node.add(file, folder)
        elif verb == "RUN":
            node.prepare(rest)
        elif verb == "ENV":
            node.env.update([rest.split("=", 1)])
        elif verb == "ENTRYPOINT":
            entry_point = json.loads(rest)
        else:
            assert verb in ("", "#", "VOLUME", "EXPOSE")
    return entry_point


def test_the_image_does_the_main_job(node, oldest, start_agent, use_python):
    entry_point = build(node)
    assert entry_point == ["/usr/bin/npuprofd"]
    assert not node.path("/usr/bin/systemctl").exists()
    node.launch(f"--bind-ro={oldest}:/opt/oldest", *entry_point, "--dcmi", "sim")

    python = under_glibc_2_28("/opt/oldest", "/opt/oldest/bin/python3")
    use_python(*node.enter, "env PYTHONPATH=/usr/lib/npuprof/python", *python)
    job.profile(node, start_agent(node))

    node.shell("useradd alice; useradd --groups sudo admin")  # here the daemon is process 1 itself
    assert node.succeeds("runuser -u admin npuprof sessions")
    assert "usermod" in node.shell("! runuser -u alice npuprof sessions 2>&1")
    assert not node.succeeds("runuser -u alice ls /var/lib/npuprof/sessions")
