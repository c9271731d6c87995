#pragma once

// Structural mutations of programs, for mutation_test.cpp.

#include <optional>
#include <random>
#include <string>

#include "core/program/program.h"

namespace ptescope::interop {

struct Mutant {
  std::string bytes;  ///< The .pte file.
  std::string description;
};

/// Applies one random mutation to `program`, which has one method, or to its serialization. Returns nullopt if the
/// chosen mutation does not apply to the program, or if its result cannot be serialized.
std::optional<Mutant> make_mutant(Program program, std::mt19937_64& random);

}  // namespace ptescope::interop
