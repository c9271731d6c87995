#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/analysis/analysis.h"

namespace ptescope::analysis {

/// A distinct range of constant bytes, and the first tensor that refers to it.
struct Weight {
  const Tensor* tensor = nullptr;
  const Method* method = nullptr;      ///< The program's method that contains the tensor, directly or in a payload.
  const Delegate* delegate = nullptr;  ///< Null unless it is inside a payload.

  std::string get_owner_name() const { return delegate ? delegate->backend : "the constants"; }
};

/// Returns the program's weights, excluding initial values of state and tensors whose data is missing.
std::vector<Weight> collect_weights(const Program& program);

/// Returns the keys by which the tensors of `method`, outside its payloads, refer to data in a .ptd. They point into
/// `method`.
std::set<std::string_view> collect_external_keys(const Method& method);

/// Returns (original, copy) pairs with equal bytes, among the weights of at least `min_bytes`. Two weights are compared
/// in full only if their sizes and a sample of their bytes are equal.
std::vector<std::pair<const Weight*, const Weight*>> find_duplicate_weights(const std::vector<Weight>& weights,
                                                                            std::uint64_t min_bytes);

/// Returns a hash of the tensor's data that is independent of element order, so it is invariant under transposition.
std::uint64_t hash_elements(const Tensor& tensor);

/// Counts each constant once, however many tensors and graphs refer to it.
class WeightSizeCounter {
 public:
  /// Returns the size in bytes of the constants of `graph` that were not counted before, excluding its state.
  std::uint64_t add_graph(const MethodAnalysis& graph);
  /// Returns the size in bytes of the data and the scales of `tensor`. Each counts as 0 if it was counted before.
  std::uint64_t add_tensor(const Tensor& tensor);
  /// Returns the size of `data`, or 0 if it was counted before.
  std::uint64_t add_blob(const Blob& data);

 private:
  std::set<const std::byte*> seen_addresses_;
  std::set<std::string> seen_names_;
};

}  // namespace ptescope::analysis
