#pragma once

#include <map>
#include <memory>

#include "core/analysis/analysis.h"
#include "core/runtime/ir/lazy_tensor.h"
#include "core/runtime/options.h"

namespace ptescope::runtime {

/// A loaded method or delegate graph, with the device address of each of its tensors.
struct MethodInstance {
  const analysis::MethodAnalysis* analysis = nullptr;
  /// The address of each tensor, by value ID. Its `memory` is null for an intermediate tensor of a backend graph.
  IdVector<ValueId, DeviceAddress> value_locations;
  IdVector<DelegateId, std::unique_ptr<MethodInstance>> payloads;  ///< Null for an opaque delegate.

  const Method& get_method() const { return *analysis->method; }
};

/// The memory layout of a program, before any device memory is allocated.
struct ProgramMemory {
  ProgramMemory(const analysis::Analysis& analysis, ArenaSharing sharing);

  /// Returns the address of `buffer`. Throws if `buffer.owner` is `StateOwner::Caller`, or if `buffer` is inside an
  /// opaque delegate.
  DeviceAddress get_state_address(int method_index, const analysis::StateBuffer& buffer) const;

  std::vector<std::unique_ptr<MethodInstance>> methods;
  std::vector<std::shared_ptr<MemoryRegion>> state_memories;   ///< The regions that `Runtime::reset_state` restores.
  std::vector<std::pair<DeviceAddress, Blob>> initial_values;  ///< Data to copy at load time, in order.

 private:
  using Arenas = std::vector<std::shared_ptr<MemoryRegion>>;
  /// `arenas` holds the shared arenas by index. Each null or missing entry is replaced with a private arena.
  /// `shared_buffers` holds, by name, the unplanned state that several methods or delegates share.
  std::unique_ptr<MethodInstance> load_method(const analysis::MethodAnalysis& analysis, Arenas arenas,
                                              std::map<std::string, DeviceAddress>& shared_buffers);
};

}  // namespace ptescope::runtime
