#!/usr/bin/env bash
# run.sh aisbench|guidellm [arguments]: that tester's own command, offline.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

case ${1:-} in
aisbench) program=ais_bench ;;
guidellm) program=guidellm ;;
*) die "usage: $0 aisbench|guidellm [arguments]" ;;
esac
is_installed "$1" || die "$testers_dir/$1 is missing or out of date: run $here/setup.sh"

require_setup
activate
export PATH=$testers_dir/$1/bin:$PATH # AISBench starts its tasks with `python`
export no_proxy=127.0.0.1 NO_PROXY=127.0.0.1
unset PYTHONDONTWRITEBYTECODE # each of their processes would compile Transformers anew
exec "$program" "${@:2}"
