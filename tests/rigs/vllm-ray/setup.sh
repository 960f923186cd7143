#!/usr/bin/env bash
# Installs Ray into ${VLLM_RAY_DIR:-~/.cache/vllm-ray}, where the CPU rig does not see it by itself.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

"$here/../vllm-cpu/setup.sh"
if ! has_ray; then
    rm -rf "$ray_dir/packages" "$ray_dir/ready"
    "$rig_python" -m pip install --quiet --no-deps --no-compile --root-user-action ignore \
        --target "$ray_dir/packages" --requirement "$here/packages.txt"
    cp "$here/packages.txt" "$ray_dir/ready"
fi
echo "vllm-ray: ready in $ray_dir"
