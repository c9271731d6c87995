#!/usr/bin/env bash
# Builds runner.cpp and memory_probe.cpp against the C++ runtime in ExecuTorch's wheel, which needs no PyTorch, and keeps
# them in the user's cache directory. Usage: build.sh DIRECTORY, which gets the symbolic links `runner`, `memory_probe`
# and `wheel`.
# Exit status 77 means that the tests may be skipped: see package_index.sh.
set -euo pipefail
script_directory=$(dirname "${BASH_SOURCE[0]}")
source "$script_directory/package_index.sh"
version=1.7.0
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ptescope/executorch-$version
mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9

if [[ ! -d $cache/wheel ]]; then
  rm -rf "$cache/download"
  run_pip python3 download --no-deps --only-binary :all: --dest "$cache/download" "executorch==$version"
  python3 -m zipfile -e "$cache"/download/*.whl "$cache/download/wheel"
  mv "$cache/download/wheel" "$cache/wheel"
  rm -rf "$cache/download"
fi

stock=$cache/wheel/executorch
for name in runner memory_probe; do
  source=$script_directory/$name.cpp
  executable=$cache/$name-$(cat "$source" "${BASH_SOURCE[0]}" | sha256sum | cut -c1-16)
  if [[ ! -x $executable ]]; then
    # The kernel and backend libraries only register themselves, hence --no-as-needed.
    "${CXX:-c++}" -std=c++17 "$source" -o "$executable.part" \
      -isystem "$stock/include" -isystem "$stock/include/executorch/runtime/core/portable_type/c10" \
      -DC10_USING_CUSTOM_GENERATED_MACROS -DET_EVENT_TRACER_ENABLED -DET_USE_THREADPOOL \
      -L"$stock/lib" -Wl,-rpath,"$stock/lib" -Wl,--no-as-needed -lexecutorch -lexecutorch_threadpool \
      -lexecutorch_kernels_optimized -lexecutorch_kernels_quantized -lexecutorch_backend_xnnpack
    mv "$executable.part" "$executable"
  fi
  ln -sfn "$executable" "$1/$name"
done
ln -sfn "$cache/wheel" "$1/wheel"
