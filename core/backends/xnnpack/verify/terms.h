#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/program/program.h"
#include "core/support/hash.h"

/// A payload and the instructions that it replaces are both evaluated to terms over the partition's inputs. They
/// compute the same function if their outputs have the same terms.
namespace ptescope::backends::xnnpack::verify {

/// Thrown with a description of how a payload differs.
struct PayloadMismatch {
  std::string message;
};

/// A constant, or a symbolic expression with an axis permutation. Consecutive permutations and consecutive reshapes
/// are composed, so inverse layout changes cancel.
struct Term {
  Hash64 base_hash = 0;    ///< Identifies the expression before `permutation` is applied.
  Shape permutation = {};  ///< Empty for the identity.
  std::optional<Tensor> constant = std::nullopt;
  std::shared_ptr<const Term> reshape_source = nullptr;  ///< The operand, if the term is a reshape.
};

/// The axis permutations from NCHW to NHWC, and back.
inline const Shape kToChannelsLast{0, 2, 3, 1};
inline const Shape kToChannelsFirst{0, 3, 1, 2};

/// Permutes the axes of `term` by `dims`. A constant of lower rank first gets leading axes of size 1.
Term permute_term(Term term, const Shape& dims);

/// Permutes `term` by the dim order of `declared_tensor`, because an XNNPACK graph sees the axes of each delegate input
/// and output in the order in which they are stored in memory.
Term convert_to_memory_order(const Term& term, const Tensor& declared_tensor);

/// Builds terms, and interns constants so that constants with equal real values get equal hashes.
class TermBuilder {
 public:
  /// Returns the hash that identifies `term`, and interns `term` if it is a constant. Two constants have the same hash
  /// if their elements are equal and their shapes are equal apart from leading axes of size 1.
  Hash64 compute_hash(const Term& term);
  /// Returns the term of the uninterpreted function `operation` applied to `operands` and literal `parameters`.
  Term apply(std::string_view operation, const std::vector<Term>& operands, const std::vector<double>& parameters = {});
  /// Returns `source` reshaped to `sizes`. An entry of 0 in `sizes` stands for a size inferred from the element count.
  Term reshape(const Term& source, const Shape& sizes);
  /// Returns `source` itself if `min` is -infinity and `max` is +infinity.
  Term clamp(const Term& source, double min, double max);
  /// Returns `source` rounded to the element type of `type`. Returns `source` itself if that is float32.
  Term round(Term source, const Tensor& type);
  /// Returns the terms of the outputs of a call of the graph `callee`, which is uninterpreted.
  std::vector<Term> apply_call(const Method& callee, const std::vector<Term>& inputs);
  Term concatenate(const std::vector<Term>& parts, std::int64_t axis);

 private:
  Hash64 intern_constant(const Tensor& tensor);

  /// The interned constants, keyed by a hash of the shape and of the first and last elements.
  std::map<Hash64, std::vector<Tensor>> constants_;
};

/// Concatenates `lists` into one parameter list.
std::vector<double> concatenate_parameters(std::initializer_list<Shape> lists);

}  // namespace ptescope::backends::xnnpack::verify
