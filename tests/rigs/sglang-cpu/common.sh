# shellcheck shell=bash
# Sourced by the rig's scripts. Python, PyTorch and the model are those of ../vllm-cpu.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR
source "$here/../vllm-cpu/common.sh"
sglang_dir=$(realpath -m "${SGLANG_RIG_DIR:-$HOME/.cache/sglang-rig}")

die() {
    echo "sglang-cpu: $*" >&2
    exit 1
}

# choose RELEASE: sets its folder, and the list of what it needs beyond that environment.
choose() {
    [[ $1 =~ ^[0-9]+\.[0-9]+\.[0-9]+(\.post[0-9]+)?$ ]] || die "'$1' is not a release, such as 1.0.1"
    folder=$sglang_dir/$1
    case $1 in
    0.5.[7-9] | 0.5.[7-9].*) packages=$here/packages-0.5.9.txt ;;
    *) packages=$here/packages-1.0.1.txt ;;
    esac
}

is_ready() {
    cmp -s "$packages" "$folder/ready"
}
