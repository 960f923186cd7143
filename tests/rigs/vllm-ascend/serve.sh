#!/usr/bin/env bash
# serve.sh PORT eager|full|piecewise [vllm serve options]: serves the model "tiny" on 127.0.0.1.
# This process becomes the API server. vllm-ascend writes its logs to the current folder.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

graphs() {
    mode=(--compilation-config "{\"mode\": 0, \"cudagraph_mode\": \"$1\"}")
    mode+=(--cudagraph-capture-sizes 1 2 4 8)
}

case ${2:-} in
eager) mode=(--enforce-eager) ;;
full) graphs FULL_DECODE_ONLY ;;
piecewise)
    graphs PIECEWISE
    export VLLM_USE_BREAKABLE_CUDAGRAPH=1 # which needs no compiler
    ;;
*)
    echo "usage: $0 PORT eager|full|piecewise [vllm serve options]" >&2
    exit 2
    ;;
esac

# The ranks meet in this file. Without it each would wait for the others for ever.
export STANDIN_NPU_TIMELINE=${STANDIN_NPU_TIMELINE:-$PWD/timeline-$$}
exec "$here/python.sh" -m vllm.entrypoints.cli.main serve \
    "${VLLM_ASCEND_DIR:-$HOME/.cache/vllm-ascend}/model" --served-model-name tiny --dtype float32 \
    --max-num-seqs 16 --max-num-batched-tokens 512 --kv-cache-memory-bytes $((32 << 20)) \
    --kernel-config '{"enable_jit_warmup": false}' \
    --additional-config '{"enable_cpu_binding": false, "ascend_log_path": "."}' \
    "${mode[@]}" "${@:3}" --host 127.0.0.1 --port "$1"
