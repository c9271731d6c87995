#!/usr/bin/env bash
# Builds ExecuTorch's Cortex-M kernels for the host, as a library that registers them when it is preloaded.
# Usage: build_cortex_m.sh EXECUTORCH_SOURCE CMSIS_NN_SOURCE OUTPUT, with checkouts of ExecuTorch 1.7.0 and CMSIS-NN 8.1.0.
set -euo pipefail
executorch=$(realpath "$1") cmsis_nn=$(realpath "$2") output=$(realpath "$3")
script_directory=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"
"$script_directory/build.sh" .
stock=$(realpath wheel/executorch)
ln -s "$executorch" executorch

options=(-fPIC -fwrapv -ffunction-sections -fvisibility=hidden -DARM_NN_ENABLE_AOT=1 -isystem "$cmsis_nn/Include")
"${CC:-cc}" "${options[@]}" -c "$cmsis_nn"/Source/*Functions/*{_s8,_q7}*.c
"${CXX:-c++}" "${options[@]}" -std=c++20 -shared "$script_directory/cortex_m_kernels.cpp" ./*.o -o "$output" \
  -isystem "$stock/include" -isystem "$stock/include/executorch/runtime/core/portable_type/c10" -isystem . \
  -DC10_USING_CUSTOM_GENERATED_MACROS -DET_EVENT_TRACER_ENABLED \
  -Wl,--gc-sections -L"$stock/lib" -Wl,-rpath,"$stock/lib" -lexecutorch -lexecutorch_kernels_optimized
