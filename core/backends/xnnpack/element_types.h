#pragma once

#include <optional>
#include <string>

#include "core/partition/partition_context.h"

/// An element type is a dtype with its quantization, represented by a `Tensor` whose other members are ignored. An
/// int8 tensor of a method has no quantization of its own, so the instructions that access it determine one.
namespace ptescope::backends::xnnpack {

/// Returns the element type with which a payload stores the method's `value`. For int8, the quantization is that of the
/// first access to its storage that states one. Returns nullopt for an int8 tensor that has no such access or is a
/// constant, and for any value that is not a float32, float16 or int8 tensor.
std::optional<Tensor> find_element_type(const partition::PartitionContext& context, ValueId value);

/// Returns whether `call`, a quantize or dequantize call, is equivalent to XNNPACK's conversion to or from the element
/// type of its int8 operand.
bool is_static_conversion(const partition::PartitionContext& context, const KernelCall& call);

/// Returns whether the kernel call at `instruction_index` has an int8 operand, and is neither a view nor a conversion.
bool computes_with_int8(const partition::PartitionContext& context, int instruction_index);

/// Returns whether each argument of the XNNPACK `call` that its graph uses has the element type and the rank that the
/// graph declares for it, and whether the graph writes each output.
bool has_matching_arguments(const partition::PartitionContext& context, const DelegateCall& call);

/// Returns the element type of a dynamically quantized tensor, whose last `token_dim_count` axes share a scale.
Tensor make_dynamic_element_type(int token_dim_count);

}  // namespace ptescope::backends::xnnpack
