# shellcheck shell=bash
# Sourced by the rig's scripts. The testers share PyTorch and the model's tokenizer with ../vllm-cpu.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR
source "$here/../vllm-cpu/common.sh"

testers_dir=$(realpath -m "${LOAD_TESTERS_DIR:-$HOME/.cache/load-testers}")

die() {
    echo "load-testers: $*" >&2
    exit 1
}

is_installed() {
    cmp -s "$here/packages-$1.txt" "$testers_dir/$1/ready"
}
