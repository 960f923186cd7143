#!/usr/bin/env bash
# python.sh RELEASE [arguments]: Python with that release of SGLang.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

choose "${1:?usage: $0 RELEASE [arguments]}"
is_ready || die "$folder is missing or out of date: run $here/setup.sh $1"
shift

require_setup
activate
export SGLANG_USE_CPU_ENGINE=1 SGLANG_HOST_IP=127.0.0.1 SGLANG_CACHE_DIR=$sglang_dir/state
export HF_HOME=$sglang_dir/state/huggingface
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$here/standin:$folder/packages
unset PYTHONDONTWRITEBYTECODE # or each of its processes would compile SGLang anew
exec "$rig_python" "$@"
