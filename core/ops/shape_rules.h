#pragma once

#include "core/ops/shape_context.h"

/// The shape rules that the operator tables refer to. Each sets the shapes of a call's results, and states the
/// conditions on shapes under which its kernel (the operator's implementation) fails. Unless noted, a rule reads the
/// parameters of the ATen operator that it is named after. A "concrete" shape is one that is computed from known input
/// shapes; see `ShapeContext::is_concrete`.
namespace ptescope::ops {

// elementwise_shape_rules.cpp

/// The result, or both results, have the shape of the first operand.
ShapeRule infer_same_shape, infer_same_shape_two_results;
/// Like `infer_same_shape`, and records that the kernel may fail, since it also validates its other operands.
ShapeRule infer_same_shape_may_reject;
/// The result has the broadcast shape of all inputs.
ShapeRule infer_broadcast;
/// For a kernel that does not resize its results. They keep their declared sizes, which fit only operands that have
/// their declared sizes.
ShapeRule infer_unresized_results;
/// For an operator that creates a tensor, such as `aten::full`. The result's shape is the argument `size`.
ShapeRule infer_factory;
ShapeRule infer_copy, infer_arange;

/// Throws an Error if `axis` of the argument `input` has a concrete size other than its declared one. Checks only if
/// the argument `weight` has a fixed shape, since the weight then determines that size.
void check_feature_count(ShapeContext& context, std::size_t axis);

// layout_shape_rules.cpp

ShapeRule infer_view, infer_expand, infer_repeat, infer_permute, infer_transpose, infer_unsqueeze, infer_squeeze;
ShapeRule infer_select, infer_slice, infer_narrow, infer_split, infer_unbind, infer_concatenation, infer_stack;
ShapeRule infer_pad, infer_reflection_pad, infer_glu;
/// Models only concrete shapes.
ShapeRule infer_unfold;
/// These return the shape of the part of the first operand that a slice or a select addresses.
SymbolicDims get_sliced_shape(ShapeContext& context);
SymbolicDims get_selected_shape(ShapeContext& context);
/// Returns `shape` with the size that equals `placeholder` (such as the -1 of `view`), if there is one, replaced so
/// that the shape has as many elements as the first operand.
SymbolicDims complete_view_shape(ShapeContext& context, SymbolicDims shape, const SymbolicDim& placeholder);
/// Returns the length of `[start:end]` of an axis of `size` elements.
SymbolicDim get_slice_length(ShapeContext& context, const SymbolicDim& size, const SymbolicDim& start,
                             const SymbolicDim& end);

// reduction_shape_rules.cpp

/// Reduces the axes `dim`, or else all axes.
ShapeRule infer_reduction;
/// For a batch norm or a group norm. The first result has the shape of the input.
ShapeRule infer_batch_or_group_norm;
/// For per-token quantization: the scales and the zero points, each with one element per row of the first operand.
ShapeRule infer_per_token_qparams;
ShapeRule infer_top_k, infer_layer_norm;

// matrix_shape_rules.cpp

/// Multiplies `mat1`, or `self` if there is no `mat1`, by `mat2`.
ShapeRule infer_matrix_product;
/// Like `infer_linear`, for a `weight` whose stored shape is not its logical one.
ShapeRule infer_packed_linear;
/// Like `infer_attention`, and checks the concrete shapes of the scales and zero points.
ShapeRule infer_quantized_attention;
/// Requires concrete shapes.
ShapeRule infer_gated_delta_rule;
ShapeRule infer_linear, infer_attention;
/// Sets the same result shape as `infer_attention`, but does not check the shapes of the operands against each other
/// or against the caches, whose capacity the runner chooses.
void infer_cached_attention(ShapeContext& context);

// image_shape_rules.cpp. These honor `Trait::ChannelsLast` and `Trait::TransposedConvolution`.

/// Returns the sum of the padding on both sides of each of `axis_count` spatial axes.
using PaddingReader = Shape(const ShapeContext& context, std::size_t axis_count);
/// Helpers for the rules of operators that encode their padding, or name their upscale factor, in different ways.
void set_convolution_result(ShapeContext& context, PaddingReader* get_total_padding);
void set_pool_results(ShapeContext& context, PaddingReader* get_total_padding, std::size_t axis_count = 2);
void set_pixel_shuffle_result(ShapeContext& context, std::string_view factor_parameter);
/// Resizes the two spatial axes to `output_size`, or by `scale_factors`.
ShapeRule infer_resize;
ShapeRule infer_convolution, infer_pool, infer_pixel_shuffle;
/// These model only concrete shapes.
ShapeRule infer_average_pool1d, infer_average_pool3d, infer_pixel_unshuffle;

/// These check that `grad_output` has the shape of the forward operator's result.
ShapeRule check_convolution_gradient, check_pool_gradient;

// indexing_shape_rules.cpp

ShapeRule infer_embedding, infer_gather, infer_index_select, infer_index, infer_index_put;
ShapeRule infer_scatter, infer_slice_scatter, infer_select_scatter, infer_masked_scatter;
/// Checks the concrete shapes of `value`, `cache` and `indices`.
ShapeRule infer_cache_update;
/// Returns the size of the last axis of the result: its declared size if the argument `weight` has a fixed shape,
/// regardless of how `weight` is packed, and otherwise an opaque size.
SymbolicDim get_output_feature_count(ShapeContext& context);

// concrete_shape_rules.cpp

/// Throws an Error if the argument `parameter` is a tensor whose concrete element count is not `count`.
void check_element_count(ShapeContext& context, std::string_view parameter, const SymbolicDim& count);
/// Like `infer_same_shape_may_reject`, with checks of concrete shapes.
ShapeRule infer_per_channel_or_token_quantization, infer_hadamard_transform;

/// The rest of this section is used through `apply_if_concrete`, which skips a rule unless the input shapes are known.
/// `check_broadcast_operands` checks that the first two operands can be broadcast together.
ShapeRule check_broadcast_operands;
/// For a real-to-complex or a complex-to-real transform.
ShapeRule infer_real_fft;
ShapeRule infer_diagonal, infer_strided_copy, infer_pairwise_distances, infer_cross_distances, infer_tile_crop;
ShapeRule infer_embedding_bag;

// scalar_shape_rules.cpp

/// The element count of the first argument, or the size of its axis `dim`.
ShapeRule infer_element_count, infer_axis_size;
/// For operators that read a scalar from their first argument: an arbitrary element, or its only element.
ShapeRule infer_tensor_element, infer_tensor_item;
/// A function of scalars that cannot fail and whose value is not modeled.
ShapeRule infer_opaque_scalar;
/// Python's arithmetic on the first one or two arguments.
ShapeRule infer_scalar_sum, infer_scalar_difference, infer_scalar_product, infer_scalar_negation;
ShapeRule infer_scalar_quotient, infer_scalar_floor_quotient, infer_scalar_remainder;
ShapeRule infer_scalar_minimum, infer_scalar_maximum, infer_scalar_to_double;
ShapeRule infer_scalar_ceil, infer_scalar_floor, infer_scalar_round, infer_scalar_trunc;

}  // namespace ptescope::ops
