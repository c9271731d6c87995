#!/usr/bin/env bash
# Prints the path of a Python that has requirements.txt, after creating its environment in the user's cache directory.
# Exit status 77 means that the tests may be skipped: see package_index.sh.
set -euo pipefail
script_directory=$(dirname "${BASH_SOURCE[0]}")
source "$script_directory/../interop/stock/package_index.sh"
requirements=$script_directory/requirements.txt
environment=${XDG_CACHE_HOME:-$HOME/.cache}/ptescope/exporter
mkdir -p "$environment"
exec 9>"$environment.lock"
flock 9

# The copy of the requirements is written last, so an interrupted installation is repeated.
if ! cmp --silent "$requirements" "$environment/requirements.txt" || [[ ! -x $environment/bin/python ]]; then
  python3 -m venv --clear "$environment" >&2
  run_pip "$environment/bin/python" install --no-deps --no-cache-dir --only-binary :all: -r "$requirements"
  cp "$requirements" "$environment/requirements.txt"
fi
echo "$environment/bin/python"
