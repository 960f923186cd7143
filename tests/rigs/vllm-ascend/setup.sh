#!/usr/bin/env bash
# Fetches vLLM and vllm-ascend, and writes the model to ${VLLM_ASCEND_DIR:-~/.cache/vllm-ascend}.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR
source "$here/../vllm-cpu/common.sh"

folder=${VLLM_ASCEND_DIR:-$HOME/.cache/vllm-ascend}
"$here/../vllm-releases/setup.sh" 0.35.0
"$rig_python" -I "$here/make_model.py" "$rig_dir/model" "$folder/model"
echo "vllm-ascend: ready in $folder"
