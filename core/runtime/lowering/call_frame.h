#pragma once

#include <unordered_map>

#include "core/runtime/lowering/trace.h"
#include "core/runtime/program_memory.h"

namespace ptescope::runtime {

/// Tracks the values of a method or delegate graph while one execution of it is traced.
class CallFrame {
 public:
  CallFrame(const MethodInstance& instance, Trace& trace) : instance_(instance), trace_(trace) {}
  CallFrame(const CallFrame&) = delete;
  CallFrame& operator=(const CallFrame&) = delete;
  /// Discards the deferred writes to `temporaries_`.
  ~CallFrame();

  const MethodInstance& get_instance() const { return instance_; }
  const Method& get_method() const { return instance_.get_method(); }
  Trace& get_trace() const { return trace_; }

  /// Returns null if value `id` is not a tensor.
  const Tensor* find_declared_tensor(ValueId id) const;
  /// `get_sizes`, `read_tensor` and `write_tensor` throw if value `id` is not a tensor.
  Shape get_sizes(ValueId id) const;
  /// Returns the stored elements in logical order. A complex tensor has a last dimension for its two components.
  /// Quantized values are not dequantized: 2-bit values are unpacked, and 4-bit values stay packed two per byte.
  LazyTensor read_tensor(ValueId id) const;
  /// Sets the shape and elements of tensor `id` to those of `value`. Throws if its declaration forbids that shape.
  void write_tensor(ValueId id, const LazyTensor& value);
  /// Writes `rows` into tensor `id`, beginning at index `first_row` of dimension 0. Earlier rows are unchanged. A
  /// tensor with a dynamic shape is resized to end at the last written row.
  void write_rows(ValueId id, std::int64_t first_row, const LazyTensor& rows);
  /// Makes `id` an alias of `base` if `base` is a tensor, or a copy of `base` if it is a scalar.
  void make_alias(ValueId id, ValueId base);
  /// Makes tensor `id` refer to the bytes of tensor `base`, with the shape `sizes`.
  void make_view(ValueId id, ValueId base, Shape sizes);

  /// Returns nullopt if value `id` is not a scalar.
  std::optional<HostScalar> find_scalar(ValueId id) const;
  void set_scalar(ValueId id, HostScalar scalar) { scalars_.insert_or_assign(id, std::move(scalar)); }

 private:
  /// The current state of a tensor value. `sizes` may differ from `declared->sizes` if the shape is dynamic.
  struct TensorSlot {
    const Tensor* declared = nullptr;
    DeviceAddress address;
    Shape sizes;
  };

  /// Throws if value `id` is not a tensor. The first access to an encoded constant decodes it into its memory region.
  TensorSlot get_slot(ValueId id) const;
  /// Returns the shape that the tensor `declared` has after a value of shape `sizes` is written. Throws on a mismatch.
  Shape validate_sizes(const Tensor& declared, const Shape& sizes) const;

  const MethodInstance& instance_;
  Trace& trace_;
  // These maps hold only the values that the traced execution has modified.
  std::unordered_map<ValueId, TensorSlot> tensors_;
  std::unordered_map<ValueId, HostScalar> scalars_;
  std::vector<std::shared_ptr<MemoryRegion>> temporaries_;  ///< The intermediate tensors of a backend graph.
};

/// Permutes the dimensions of `logical` into memory order, outermost first. `to_logical_order` is the inverse.
LazyTensor to_memory_order(const LazyTensor& logical, const DimOrder& order);
LazyTensor to_logical_order(const LazyTensor& stored, const DimOrder& order);

}  // namespace ptescope::runtime
