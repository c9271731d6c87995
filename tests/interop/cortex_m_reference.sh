#!/usr/bin/env bash
# Runs cortex_m_reference.py on the Cortex-M fixtures, in the exporter's environment.
# Usage: cortex_m_reference.sh PTESCOPE
set -euo pipefail
script_directory=$(dirname "${BASH_SOURCE[0]}")
python=$("$script_directory/../differential/create_environment.sh")
exec "$python" "$script_directory/cortex_m_reference.py" "$1" "$script_directory"/../fixtures/cortex-m-*/model.pte
