#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/program/program.h"
#include "core/support/hash.h"

namespace ptescope::backends::xnnpack {

/// Returns whether two tensors that are not constants give their bytes the same meaning: they have the same dtype, and
/// no quantization or equal per-tensor ones. Any other scheme matches only if both share one `Quantization` object.
bool have_same_element_type(const Tensor& a, const Tensor& b);

/// Returns the operand of the node if the node only copies it or permutes its axes, and sets `permutation`, which is
/// empty for a copy. Otherwise returns kNoValue.
ValueId find_permuted_operand(const Method& graph, const KernelCall& call, Shape& permutation);

/// Returns the permutation that equals `first` followed by `second`. The identity is an empty list, also as a result.
/// Throws TransformRejected if the ranks differ or an axis is out of range.
Shape compose_permutations(const Shape& first, const Shape& second);

/// Returns a hash of `literal`, an argument or list item of a node for `parameter`, as a payload stores it. Returns
/// nullopt for None, and for an infinite clamp limit, which is read back as None.
std::optional<Hash64> hash_literal(const Method& graph, ValueId literal, std::string_view parameter);

/// Evaluates XNNPACK graphs to terms, which identify how a value is computed from the inputs. Two values have equal
/// terms if the same nodes compute them, with the same literals, flags, element types, ranks and constants. Only copies
/// and the composition of transposes are interpreted. Terms are comparable only within one `GraphTerms`.
class GraphTerms {
 public:
  struct Term {
    Hash64 base_hash = 0;    ///< Identifies the value before `permutation` is applied. 0 if no node defines it.
    Shape permutation = {};  ///< Empty for the identity.
    bool operator==(const Term&) const = default;
  };

  /// Returns a term that differs from every other.
  Term make_input() { return {combine_hashes(++input_count_)}; }

  /// Returns the term of each tensor of `graph`, given those of its inputs. A delegate call is evaluated as the nodes
  /// of its graph. Throws TransformRejected if a node has no schema, or reads a tensor that is not yet defined.
  IdVector<ValueId, Term> evaluate(const Method& graph, std::span<const Term> inputs);
  /// Like `evaluate`, but returns only the terms of the outputs.
  std::vector<Term> evaluate_outputs(const Method& graph, std::span<const Term> inputs);

  /// Returns a hash of the dtype and the quantization of `tensor`.
  Hash64 hash_element_type(const Tensor& tensor);
  /// Returns a hash that is equal for equal `bytes`. `key` identifies data that is missing, for which `bytes` is empty.
  Hash64 intern_data(const Blob& bytes, const std::string& key);

 private:
  void evaluate_node(const Method& graph, const KernelCall& call, IdVector<ValueId, Term>& terms);

  std::uint64_t input_count_ = 0;
  std::map<Hash64, std::vector<Blob>> interned_data_;  ///< Keyed by a hash of the size and of both ends.
};

/// Returns whether `a` and `b` have the same number of inputs, and equal terms for their outputs.
bool have_equal_terms(const Method& a, const Method& b);

}  // namespace ptescope::backends::xnnpack
