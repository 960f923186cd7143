"""The webhook's two formats against a real Alertmanager, from $ALERTMANAGER or Debian's package."""

import json
import os
import subprocess
import urllib.request

from harness import free_port, wait_until
from triggering import Receiver, scripted_node

CONFIG = "triggers = none\ntrigger_ttft = 1s\ntrigger_delay = 0\n"


def fingerprint(labels):
    """FNV-1a, as Prometheus's LabelSet.Fingerprint."""
    value = 0xCBF29CE484222325
    for byte in b"".join(
        part.encode() + b"\xff" for pair in sorted(labels.items()) for part in pair
    ):
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:016x}"


def is_ready(url):
    try:
        return urllib.request.urlopen(f"{url}/-/ready").status == 200
    except OSError:
        return False


def test_alertmanager_takes_an_alert_and_passes_on_what_we_would(
    start_daemon, start_agent, tmp_path
):
    address = f"127.0.0.1:{free_port()}"
    with Receiver() as receiver:
        hook = {"url": f"{receiver.url}/relayed"}
        config = {
            "route": {"receiver": "npuprof", "group_by": ["alertname"], "group_wait": "0s"},
            "receivers": [{"name": "npuprof", "webhook_configs": [hook]}],
        }
        (tmp_path / "alertmanager.yml").write_text(json.dumps(config))
        program = os.environ.get("ALERTMANAGER", "prometheus-alertmanager")
        flags = ["--config.file=alertmanager.yml", "--storage.path=data"]
        flags += [f"--web.listen-address={address}", "--cluster.listen-address="]
        with subprocess.Popen([program, *flags], cwd=tmp_path) as alertmanager:
            try:
                wait_until(lambda: is_ready(f"http://{address}"))
                for count, url in enumerate([f"http://{address}/api/v2/alerts", receiver.url], 1):
                    _, agent = scripted_node(start_daemon, start_agent, f"{CONFIG}webhook = {url}")
                    agent.run("wait(2)")
                    wait_until(lambda n=count: len(receiver.posts) == n)
            finally:
                alertmanager.terminate()
    theirs, ours = (body for _, _, body in receiver.posts)

    def outline(message):
        """Without what differs between two firings."""
        [alert] = message["alerts"]
        assert alert["fingerprint"] == fingerprint(alert["labels"])
        assert (alert["labels"], alert["annotations"]) == (
            message["commonLabels"],
            message["commonAnnotations"],
        )
        differing = {"alerts", "commonLabels", "commonAnnotations", "externalURL"}
        return (
            {key: type(value) if key in differing else value for key, value in message.items()},
            {
                **alert,
                "labels": {**alert["labels"], "session": ""},
                "startsAt": "",
                "fingerprint": "",
            }
            | {"annotations": sorted(alert["annotations"])},
        )

    assert outline(ours) == outline(theirs)
