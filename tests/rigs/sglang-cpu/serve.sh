#!/usr/bin/env bash
# serve.sh RELEASE PORT [options]: SGLang's server, with the model "tiny".
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

release=${1:?usage: $0 RELEASE PORT [options]} port=${2:?usage: $0 RELEASE PORT [options]}
shift 2
eager=(--disable-decode-cuda-graph --disable-prefill-cuda-graph)
[[ $release == 0.* ]] && eager=(--disable-cuda-graph)

exec "$here/python.sh" "$release" -m sglang.launch_server --host 127.0.0.1 --port "$port" \
    --model-path "$rig_dir/model" --served-model-name tiny --dtype float32 --device cpu \
    --attention-backend torch_native --sampling-backend pytorch --grammar-backend none \
    --max-total-tokens 16384 --max-running-requests 256 --sleep-on-idle "${eager[@]}" "$@"
