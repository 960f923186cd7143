# shellcheck shell=bash
# Sourced by this rig's scripts.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR
source "$here/../vllm-cpu/common.sh"
ray_dir=${VLLM_RAY_DIR:-$HOME/.cache/vllm-ray}

has_ray() {
    cmp -s "$here/packages.txt" "$ray_dir/ready"
}
