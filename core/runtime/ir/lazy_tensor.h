#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/program/tensor.h"
#include "core/runtime/ir/expr.h"
#include "core/support/interval_map.h"

/// Lazy tensors: defined by expressions and not yet computed. This layer is independent of the device.
namespace ptescope::runtime {

struct DeviceBuffer;

/// A memory region that holds tensors. Its device buffer is allocated when it is first accessed.
struct MemoryRegion {
  enum class Kind {
    Arena,     ///< Initialized with zeros, or with NaN if `RuntimeOptions::poison_arenas` is set.
    Scratch,   ///< Holds intermediate results between the kernels of one batch.
    Constant,  ///< Holds `data`.
    Upload,    ///< Written by the host.
    Download,  ///< Read by the host.
  };
  Kind kind = Kind::Arena;
  std::uint64_t size_bytes = 0;
  Blob data = {};
  IntervalMap<bool> state_ranges = {};  ///< The byte ranges that hold state, or a mutable tensor with initial data.
  std::shared_ptr<DeviceBuffer> buffer = nullptr;
};

/// A byte offset into a memory region.
struct DeviceAddress {
  std::shared_ptr<MemoryRegion> memory;
  std::uint64_t offset = 0;

  DeviceAddress operator+(std::uint64_t bytes) const { return {memory, offset + bytes}; }
  bool operator==(const DeviceAddress&) const = default;
};

/// A flat array of elements. A stored node is one that has an `address`, where its elements already are. In any other
/// node, for each index over `axes` that satisfies `condition`, the element at `offset` is `value`; all other elements
/// come from `base`, or are unspecified if `base` is null.
struct TensorNode {
  std::int64_t id = 0;  ///< Greater than the id of every node that this node reads.
  DType dtype = DType::Float32;
  std::int64_t element_count = 0;
  std::optional<DeviceAddress> address;
  Index axes;
  Expr offset;
  Expr value;
  Expr condition = true;
  std::shared_ptr<const TensorNode> base;
  bool accumulates = false;  ///< `value` is added to the existing element, sequentially along the last axis.
  /// Whether a read of this node may be replaced with `value`. If so, every element is written, in row-major order.
  bool is_fusible = false;

  TensorNode() = default;
  TensorNode(const TensorNode&) = delete;
  TensorNode& operator=(const TensorNode&) = delete;
  ~TensorNode();

  std::uint64_t get_size_bytes() const { return element_count * get_element_bytes(dtype); }
};

/// A node viewed with a shape. Elements are in logical (row-major) order.
struct LazyTensor {
  LazyTensor(std::shared_ptr<const TensorNode> node, Shape sizes);
  LazyTensor(const LazyTensor&);
  LazyTensor(LazyTensor&&) noexcept;
  LazyTensor& operator=(const LazyTensor&);
  LazyTensor& operator=(LazyTensor&&) noexcept;
  ~LazyTensor();

  DType get_dtype() const { return node->dtype; }
  ComputeType get_type() const { return get_compute_type(node->dtype); }
  int get_rank() const { return sizes.size(); }
  std::int64_t get_element_count() const { return node->element_count; }
  /// Returns the non-negative form of `dimension`, which may count from the end. Throws if it is out of range.
  int normalize_dim(std::int64_t dimension) const;
  /// Returns the size of `dimension`. A 0-d tensor is treated as a vector of size 1.
  std::int64_t get_size(std::int64_t dimension) const;

  Expr operator()(const Index& index) const;
  /// Reads the element at `offset` in logical order.
  Expr read_flat(const Expr& offset) const;
  /// Reads with broadcasting: `index` is aligned with the trailing dimensions, and ignored where a size is 1.
  Expr read_broadcast(const Index& index) const;

  std::shared_ptr<const TensorNode> node;
  Shape sizes;
};

/// Returns the non-negative form of `dimension`, which may count from the end. Throws if it is out of range.
int wrap_dim(std::int64_t dimension, int rank);
/// Returns the element count of `sizes`. Throws if a size is negative or the count exceeds INT32_MAX.
std::int64_t count_elements_checked(const Shape& sizes);
Expr flatten_index(const Index& index, const Shape& sizes);
Index unflatten_offset(const Expr& offset, const Shape& sizes);
/// Returns a copy of `index` with dimension `dim` set to `coordinate`. An empty `index` is returned unchanged.
Index replace_index(Index index, int dim, const Expr& coordinate);
/// Returns a copy of `sizes` with dimension `dim` set to `size`. An empty `sizes` is returned unchanged.
Shape replace_size(Shape sizes, int dim, std::int64_t size);

/// Returns a tensor whose elements are already in memory at `address`.
LazyTensor make_stored_tensor(const DeviceAddress& address, DType dtype, const Shape& sizes);
LazyTensor make_constant_tensor(const Blob& data, DType dtype, const Shape& sizes);

using ElementFunction = std::function<Expr(const Index&)>;
/// Returns the tensor whose elements `element` computes. An identity copy reuses the source node.
LazyTensor compute_tensor(const Shape& sizes, DType dtype, const ElementFunction& element);
/// As above, with the dtype that represents the results of `element` exactly.
LazyTensor compute_tensor(const Shape& sizes, const ElementFunction& element);
/// Like `compute_tensor`, but a new node is never fused into its readers: it is computed by its own GPU kernel.
LazyTensor materialize_tensor(const Shape& sizes, const ElementFunction& element);
LazyTensor make_filled_tensor(const Shape& sizes, DType dtype, const Expr& value);
/// Returns the bytes of `tensor` as a 1-d tensor of `dtype`.
LazyTensor reinterpret_tensor(const LazyTensor& tensor, DType dtype);

/// Writes `value` at the index `target`, if `condition` holds.
struct ScatterWrite {
  Index target;
  Expr value;
  Expr condition = true;
};
/// Returns `base` with one `write` applied per index of `domain`. If `accumulates` is set, each value is added to the
/// existing element, and two writes may have the same target only if their indices differ in the last dimension alone.
LazyTensor scatter(const LazyTensor& base, const Shape& domain, const std::function<ScatterWrite(const Index&)>& write,
                   bool accumulates = false);
/// Returns a tensor with unspecified elements, for use as the base of a `scatter`.
LazyTensor make_uninitialized_tensor(const Shape& sizes, DType dtype);

/// `inline_read` replaces a Read with the value expression of its node. It requires `can_inline_read`.
bool can_inline_read(const Expr& read);
Expr inline_read(const Expr& read);

}  // namespace ptescope::runtime
