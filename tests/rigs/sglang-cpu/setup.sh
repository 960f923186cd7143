#!/usr/bin/env bash
# setup.sh [RELEASE...]: fetches releases of SGLang into ${SGLANG_RIG_DIR:-~/.cache/sglang-rig}.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

"$here/../vllm-cpu/setup.sh"
(($#)) || set -- 0.5.9 1.0.1
for release; do
    choose "$release"
    is_ready && continue
    rm -rf "$folder"
    python3 -m pip install --quiet --no-deps --no-compile --root-user-action ignore \
        --only-binary :all: --python-version 3.11 --target "$folder/packages" \
        "sglang==$release" --requirement "$packages"
    cp "$packages" "$folder/ready"
    echo "sglang-cpu: $release is ready in $folder"
done
