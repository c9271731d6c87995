#pragma once

#include <map>
#include <variant>

#include "core/program/array.h"
#include "core/runtime/ir/deferred_write_cache.h"

namespace ptescope::runtime {

/// A scalar on the host. An integer read from an input tensor, such as a token position, also has the symbolic
/// expression that computes it, so that the GPU kernels compiled for one execution of a method can be reused.
struct HostScalar {
  std::variant<std::int64_t, bool, double> value;
  std::optional<Expr> symbol = std::nullopt;
};

/// The rows of a tensor, each quantized to int8 at run time with its own scale and zero point.
struct DynamicQuantizedRows {
  LazyTensor quantized_values;  ///< With the zero point subtracted, so in [-255, 255].
  LazyTensor scales;            ///< One per row.
  LazyTensor dequantized;       ///< `quantized_values * scales`.
  /// `quantized_values` packed two per 32-bit word. Set by the first 4-bit linear operator that reads these rows.
  std::optional<LazyTensor> packed_pairs = std::nullopt;
};

/// The state of tracing one execution of a method: its deferred writes and its guards. A guard is a condition on the
/// inputs that must hold for the trace to be reused.
class Trace {
 public:
  /// Computes a tensor immediately, and returns its bytes.
  using ReadbackFunction = std::function<Blob(const LazyTensor&)>;

  Trace(std::span<const HostValue> inputs, ReadbackFunction readback);

  const std::vector<HostValue>& get_inputs() const { return inputs_; }
  /// One entry per input: the tensor that the host uploads it to, or nullopt if the input is not a tensor.
  const std::vector<std::optional<LazyTensor>>& get_uploads() const { return uploads_; }
  /// Returns an int32 tensor whose value differs in each execution of the method.
  const LazyTensor& get_seed() const { return seed_; }
  /// Returns a random seed that differs in each execution of the method and for each call of this function.
  Expr draw_seed() { return seed_({}) * 0x10001 + ++draw_count_; }

  /// Returns the first element of `tensor`. An integer input element, or a short sum of such elements and constants, is
  /// returned with its symbol. Any other element, except an int64 constant, is read back from the device.
  HostScalar read_item(const LazyTensor& tensor);
  /// Evaluates the symbolic `condition` for the current inputs, and records the result as a guard.
  bool evaluate_guard(const Expr& condition);
  /// Returns the integer value of `scalar`. If it is symbolic, records a guard on that exact value.
  std::int64_t specialize_scalar(const HostScalar& scalar);

  /// If this trace is valid for `inputs`, makes them the current inputs and returns true. That requires the same tensor
  /// dtypes and shapes, equal non-tensor inputs, that all guards hold, and that the trace made no readback.
  bool try_rebind_inputs(std::span<const HostValue> inputs);
  int get_readback_count() const { return readback_count_; }

  DeferredWriteCache write_cache;
  /// Caches dynamic quantization, since several layers often quantize one input. Each entry is stored under two node
  /// ids: that of the unquantized tensor and that of `dequantized`.
  std::map<std::int64_t, DynamicQuantizedRows> quantized_rows;

 private:
  /// An integer element of an input tensor, and the expression that reads it on the device.
  struct Symbol {
    Expr read;
    std::size_t input_index = 0;
    std::int64_t element_index = 0;
  };

  /// Registers a symbol for `read`. Returns nullopt unless it reads a small integer input element at a constant index.
  std::optional<HostScalar> try_make_symbol(const Expr& read);
  /// Returns nullopt unless `element` is an input element, or up to `remaining_depth` levels of 64-bit additions and
  /// subtractions of input elements and constants.
  std::optional<HostScalar> try_evaluate_symbolically(const Expr& element, int remaining_depth);
  /// Returns a rewriter that replaces each symbol with its value in `inputs`, or nullopt if the magnitude of a value
  /// exceeds `kMaxSymbolMagnitude`.
  std::optional<Rewriter> bind_symbols(std::span<const HostValue> inputs) const;

  std::vector<HostValue> inputs_;
  std::vector<std::optional<LazyTensor>> uploads_;
  LazyTensor seed_;
  ReadbackFunction readback_;
  int readback_count_ = 0;
  int draw_count_ = 0;  ///< The number of calls of `draw_seed`.
  // Both maps are keyed by expression hash.
  std::map<std::uint64_t, Symbol> symbols_;
  std::map<std::uint64_t, Expr> guards_;
};

}  // namespace ptescope::runtime
