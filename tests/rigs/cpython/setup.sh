#!/usr/bin/env bash
# setup.sh: installs each CPython that the stack sampler knows into ${CPYTHONS_DIR:-~/.cache/cpythons}.
set -euo pipefail
root=${CPYTHONS_DIR:-$HOME/.cache/cpythons}
export MAMBA_ROOT_PREFIX=$root/mamba CONDA_PKGS_DIRS=$root/mamba/pkgs

for release in 3.9 3.10 3.11 3.12 3.13 3.14 3.15; do
    [[ -f $root/$release/ready ]] && continue
    rm -rf "${root:?}/$release"
    micromamba create --quiet --yes --prefix "$root/$release" --override-channels \
        --channel conda-forge --no-pyc --no-deps "python=$release" libffi # for ctypes
    touch "$root/$release/ready"
done
rm -rf "$MAMBA_ROOT_PREFIX"
