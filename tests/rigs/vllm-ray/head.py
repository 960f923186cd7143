"""head.py FOLDER: a Ray cluster of one node, at $RAY_ADDRESS, until its input ends."""

import os
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams


class Head(Node):
    def start_api_server(self, **options: object) -> None:
        """It asks the clouds' metadata addresses, even with dashboard and statistics off."""


def main(folder: str) -> None:
    host, port = os.environ["RAY_ADDRESS"].split(":")
    parameters = RayParams(
        node_ip_address=host,
        gcs_server_port=int(port),
        temp_dir=folder,
        num_cpus=0,  # vLLM's actors ask for none, and each would start an idle worker
        num_gpus=0,
        resources={"NPU": 2, "TPU": 0},  # a TPU would be looked up at a metadata address
        object_store_memory=200 << 20,
        include_dashboard=False,
        no_monitor=True,  # the autoscaler's metrics listen on every interface
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    Head(parameters, head=True)
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
