#include "core/backends/mlx/attention_fusion.h"

#include "core/ops/operator_def.h"
#include "core/program/operands.h"

namespace ptescope::backends::mlx {
namespace {

class CacheSliceFusion {
 public:
  CacheSliceFusion(Method& method, std::span<const std::vector<Instruction>> blocks)
      : method_(method), reference_counts_(method.values.size()) {
    const auto count_reference = [&](ValueId id) {
      for_each_list_item(method, id, [&](ValueId item) { ++reference_counts_[item]; });
    };
    std::ranges::for_each(method.inputs, count_reference);
    std::ranges::for_each(method.outputs, count_reference);
    for (const std::vector<Instruction>& block : blocks) {
      for (const Instruction& instruction : block) for_each_value(instruction, count_reference);
    }
  }

  /// Fuses `attention` with the last two instructions of `preceding`, if they slice its key and its value to one
  /// length. Removes those instructions, and replaces the values of their results with None.
  void try_fuse(KernelCall& attention, std::vector<Instruction>& preceding) const {
    const ops::OperatorDef& def = ops::get_def(method_, attention);
    if (def.name != "mlx::sdpa" || preceding.size() < 2) return;
    const auto get_argument = [&](std::string_view parameter) -> ValueId& {
      return attention.args[*def.find_parameter_index(parameter)];
    };
    const KernelCall* key_slice = find_prefix_slice(preceding[preceding.size() - 2], get_argument("key"));
    const KernelCall* value_slice = find_prefix_slice(preceding.back(), get_argument("value"));
    if (!key_slice || !value_slice) return;
    const ValueId end = method_.find_argument(*key_slice, "end"),
                  value_end = method_.find_argument(*value_slice, "end");
    const std::optional<std::int64_t> literal_end = find_literal(end);
    if (end != value_end && (!literal_end || literal_end != find_literal(value_end))) return;
    // A negative `end` is relative to the end of the axis, so it is not a count.
    if (literal_end && *literal_end < 0) return;
    method_.values[std::exchange(get_argument("key"), method_.find_argument(*key_slice, "self"))] = Null();
    method_.values[std::exchange(get_argument("value"), method_.find_argument(*value_slice, "self"))] = Null();
    get_argument("key_count") = end;
    preceding.resize(preceding.size() - 2);
  }

 private:
  /// Returns the value of `id` if it is an integer literal. A literal has exactly one reference, its use, whereas a
  /// computed scalar or an input is also referenced by its definition.
  std::optional<std::int64_t> find_literal(ValueId id) const {
    const auto* integer = method_.get_if<std::int64_t>(id);
    return integer && reference_counts_[id] == 1 ? std::optional(*integer) : std::nullopt;
  }

  /// Returns the call of `instruction` if it computes `result` as `self[:, :, :end]` and `result` has exactly one use.
  /// Otherwise returns null.
  const KernelCall* find_prefix_slice(const Instruction& instruction, ValueId result) const {
    const KernelCall* call = instruction.get_kernel_call();
    if (!call || ops::get_def(method_, *call).name != "mlx::slice") return nullptr;
    const auto has_literal = [&](std::string_view parameter, std::int64_t expected) {
      return find_literal(method_.find_argument(*call, parameter)) == expected;
    };
    const bool is_match = method_.find_argument(*call, "out") == result && reference_counts_[result] == 2 &&
                          has_literal("dim", 2) && has_literal("start", 0) && has_literal("step", 1);
    return is_match ? call : nullptr;
  }

  Method& method_;
  /// For each value, the number of times that it occurs in an instruction, as an operand or a result, or in the
  /// method's inputs and outputs. A result with exactly one use therefore has a count of 2.
  IdVector<ValueId, int> reference_counts_;
};

}  // namespace

void fuse_cache_slices(Method& method, std::span<std::vector<Instruction>> blocks) {
  const CacheSliceFusion fusion(method, blocks);
  for (std::vector<Instruction>& block : blocks) {
    for (Instruction& instruction : std::exchange(block, {})) {
      if (auto* call = std::get_if<KernelCall>(&instruction.call)) fusion.try_fuse(*call, block);
      block.push_back(std::move(instruction));
    }
  }
}

}  // namespace ptescope::backends::mlx
