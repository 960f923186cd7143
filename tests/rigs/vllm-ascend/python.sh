#!/usr/bin/env bash
# python.sh [arguments]: Python with vLLM and vllm-ascend, on the stand-in NPU.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR
source "$here/../vllm-cpu/common.sh"

release=${VLLM_RELEASES_DIR:-$HOME/.cache/vllm-releases}/0.35.0
model=${VLLM_ASCEND_DIR:-$HOME/.cache/vllm-ascend}/model
[[ -f $release/ready && -d $model ]] || die "$model is missing: run $here/setup.sh"

activate
unset PYTHONDONTWRITEBYTECODE # compiling vLLM anew in each process would double a start
export VLLM_RIG_MODEL=$model VLLM_PLUGINS=ascend,ascendrig,npuprof
export VLLM_WORKER_MULTIPROC_METHOD=fork # each new interpreter would import it all again
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$here/plugin:$here/../torch-npu-standin:$release/packages
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$here/../../../build/tests/rigs/torch-npu-standin
exec "$release/env/bin/python" "$@"
