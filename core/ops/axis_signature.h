#pragma once

#include <algorithm>
#include <string_view>

#include "core/ops/shape_context.h"

/// Shape rules that apply only to concrete input shapes, for `analysis::infer_concrete_shapes`. They find the calls
/// that become invalid when the maximum shape of an input is reduced. They prove nothing about symbolic sizes, so no
/// rewrite depends on them.
namespace ptescope::ops {

/// Relates the sizes of a call's tensors, in a notation like einsum's: "input:nc__ grid:nhw2 out:nchw". Each term is a
/// parameter and one character per axis:
///
/// - a letter: a size that is equal wherever the letter occurs;
/// - a digit: that size;
/// - `=`: the declared size of the axis;
/// - `_`: any size;
/// - `*`, first: zero or more axes, which are equal wherever `*` occurs;
/// - `.`, first and for an input only: zero or more axes of any sizes.
///
/// The shapes of inputs are checked, and those of results are set, so the terms of inputs must come first. A term is
/// skipped if its argument is not a tensor or has another rank, or if it is an input whose shape is not concrete.
void apply_axis_signature(ShapeContext& context, std::string_view signature);

/// A string literal as a template argument.
template <std::size_t kSize>
struct AxisSignature {
  consteval AxisSignature(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text); }
  char text[kSize] = {};
};

/// Has the effect of a missing shape rule: dynamic results get opaque sizes, and the call is marked as able to fail.
inline void infer_opaque_results(ShapeContext& context) { context.mark_may_reject(); }

/// Applies `rule`, and then `signature`.
template <AxisSignature signature, ShapeRule* rule = infer_opaque_results>
void match_axes(ShapeContext& context) {
  rule(context);
  apply_axis_signature(context, signature.text);
}

/// Marks the call as able to fail, and applies `rule` only if the input shapes are concrete.
template <ShapeRule* rule>
void apply_if_concrete(ShapeContext& context) {
  context.mark_may_reject();
  if (context.symbols.is_concrete()) rule(context);
}

}  // namespace ptescope::ops
