#!/usr/bin/env bash
# Runs the differential fuzzer in the exporter's environment. --help lists the options.
set -euo pipefail
script_directory=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
python=$("$script_directory/create_environment.sh")
PYTHONPATH=$script_directory/.. OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 exec "$python" -m differential "$@"
