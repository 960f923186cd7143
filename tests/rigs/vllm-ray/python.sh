#!/usr/bin/env bash
# The CPU rig's Python, with Ray. It joins the cluster at $RAY_ADDRESS, which head.py starts.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

has_ray || die "$ray_dir is missing or out of date: run $here/setup.sh"
# Without an address vLLM would start a cluster of its own, with Ray's defaults.
[[ ${RAY_ADDRESS:-} =~ ^127\.0\.0\.1:[0-9]+$ ]] || die "set RAY_ADDRESS to 127.0.0.1:PORT"
require_setup
activate

# Despite its name, the first makes a node's address 127.0.0.1, with no look at the route to 8.8.8.8.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_USAGE_STATS_ENABLED=0
export VLLM_USE_RAY_COMPILED_DAG_CHANNEL_TYPE=shm VLLM_USE_RAY_WRAPPED_PP_COMM=0
export VLLM_PLUGINS=rayrig,npuprof
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$here/plugin:$ray_dir/packages
unset PYTHONDONTWRITEBYTECODE
exec "$rig_python" "$@"
