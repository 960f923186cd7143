#!/usr/bin/env bash
# python.sh RELEASE [arguments]: Python with that release of vLLM, on the stand-in platform.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR
source "$here/../vllm-cpu/common.sh"

release=${1:?usage: $0 RELEASE [arguments]}
shift
folder=${VLLM_RELEASES_DIR:-$HOME/.cache/vllm-releases}/$release
[[ $release == 0.10.2 || -f $folder/ready ]] || die "$folder is missing: run $here/setup.sh"

require_setup
activate
unset PYTHONDONTWRITEBYTECODE # compiling vLLM anew in each process would double a start
export VLLM_PLUGINS=standin,npuprof
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$here/plugin:$folder/packages
[[ -d $folder/env ]] && rig_python=$folder/env/bin/python
exec "$rig_python" "$@"
