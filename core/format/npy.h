#pragma once

#include <filesystem>

#include "core/program/array.h"

namespace ptescope::format {

/// Reads a NumPy .npy file in either byte order, in C or Fortran order. Throws an Error that names the file.
Array read_npy(const std::filesystem::path& path);

/// Writes a NumPy .npy file. NumPy has no bfloat16, so such an array is written as float32.
void write_npy(const std::filesystem::path& path, const Array& array);

}  // namespace ptescope::format
