#!/usr/bin/env bash
# Runs tests/interop/mutation_test.cpp on the programs in DIRECTORY. Usage: mutate.sh DIRECTORY [COUNT [SEED]]
# The mutants that are neither detected nor valid are saved in build/mutants, with a description in mutants.txt.
# MUTATION_KERNELS may name a library of further kernels, such as the one from tests/interop/stock/build_cortex_m.sh.
set -euo pipefail
MUTATION_FILES=$(realpath "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export MUTATION_FILES MUTATION_COUNT=${2:-5000} MUTATION_SEED=${3:-$RANDOM} MUTATION_OUT=$PWD/build/mutants
rm -rf "$MUTATION_OUT"
mkdir -p "$MUTATION_OUT"
echo "Seed: $MUTATION_SEED"
build/release/interop_tests --gtest_filter='DifferentialMutation.*'
