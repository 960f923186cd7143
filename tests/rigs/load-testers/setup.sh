#!/usr/bin/env bash
# Installs the load testers in ${LOAD_TESTERS_DIR:-~/.cache/load-testers}, unless they are there.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

"$here/../vllm-cpu/setup.sh"
# One needs NumPy 1 and the other NumPy 2, so each has its own environment.
for tester in aisbench guidellm; do
    is_installed $tester && continue
    folder=$testers_dir/$tester
    "$rig_python" -m venv --clear --system-site-packages --without-pip "$folder"
    "$folder/bin/python" -m pip install --quiet --no-deps --no-compile --root-user-action ignore \
        --requirement "$here/packages-$tester.txt"
    cp "$here/packages-$tester.txt" "$folder/ready"
done
echo "load-testers: ready in $testers_dir"
