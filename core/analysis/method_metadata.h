#pragma once

#include <cstdint>

#include "core/program/program.h"

/// The memory that ExecuTorch 1.7's `Program::load_method` allocates besides the arenas: the values, the tensors'
/// descriptors, the instructions' argument lists and the delegate table. It excludes what a backend allocates.
namespace ptescope::analysis {

enum class PointerSize { FourBytes = 4, EightBytes = 8 };

/// The capacities in bytes that the two fixed-size `MemoryAllocator`s of a method need. Each buffer must be aligned to
/// 8 bytes.
struct AllocatorPoolSizes {
  std::uint64_t method_bytes = 0;
  /// What loading needs to resolve the kernels. With a smaller pool, that memory comes from the method allocator and is
  /// never freed, so `method_bytes` is too small.
  std::uint64_t temporary_bytes = 0;
};

/// Takes time linear in the values and arguments of `method`. Four-byte pointers are those of 32-bit Arm, whose 64-bit
/// integers are aligned to 8 bytes.
AllocatorPoolSizes compute_allocator_pool_sizes(const Method& method, PointerSize pointer_size);

/// Returns the heap memory that the metadata of `method` takes in a `Module` on a 64-bit host, whose method allocator
/// calls `malloc` for each object. Takes linear time.
std::uint64_t estimate_heap_metadata_bytes(const Method& method);

bool is_microcontroller_delegate(const Delegate& delegate);
/// Whether `program` calls a kernel library or a backend that exists only on microcontrollers and DSPs.
bool is_microcontroller_program(const Program& program);

}  // namespace ptescope::analysis
