// Verifies a tile that reads a halo: one whose operator has an `ops::Window` along the tiled axis.

#include <fmt/format.h>

#include "core/ops/window_rules.h"
#include "core/plan/verify/symbolic_executor.h"

namespace ptescope::plan::verify {

/// Executes the tile `call`. `window` is that of the unsplit call, whose operands are `old_operands`. A row is one
/// index of the tiled axis. The input rows that `call` must read follow from `origin_.slice` and from its own padding,
/// and its operands and arguments are checked against them. The result rows that equal those of the unsplit call get
/// that call's contents. Every other byte that `call` writes gets a term (see `get_term`) that the reference lacks.
void SymbolicExecutor::execute_window_tile(const KernelCall& call, const std::vector<ops::Operand>& operands,
                                           const std::vector<SymbolicBytes>& contents,
                                           const std::vector<ops::Operand>& old_operands, const ops::Window& window) {
  const auto [axis, begin, end] = *origin_.slice;
  const auto own_window = ops::find_window(shapes_, call, operands, axis);
  if (!own_window) throw_mismatch("has a result whose size does not follow from its input and its padding");
  const std::int64_t input_begin = begin * window.stride - window.before.amount + own_window->before.amount;
  const ops::WindowTile tile{{input_begin, input_begin + own_window->input_size},
                             {begin, end},
                             own_window->before.amount,
                             own_window->after.amount};
  const auto valid_rows = ops::find_valid_range(window, tile);
  if (!valid_rows)
    throw_mismatch(fmt::format("is not a valid tile for the indices [{}, {}) of axis {}", begin, end, axis));

  const ReferenceTrace::UnsplitCall& unsplit = trace_.unsplit_calls.at(origin_.instruction_index);
  const std::vector<Parameter>& parameters = method_.operators[call.op].spec->parameters;
  const std::map<int, Shape> padding_lists = ops::get_tile_arguments(window, tile);
  for (int i = 0; i < std::ssize(call.args); ++i) {
    if (method_.get_tensor(call.args[i])) continue;
    if (padding_lists.contains(i) ? shapes_.get_literals(call.args[i]) != padding_lists.at(i)
                                  : get_term(call.args[i]) != unsplit.argument_terms[i])
      throw_mismatch(fmt::format("has a different `{}` argument from the unsplit instruction", parameters[i].name));
  }

  const Hash64 unspecified_term = combine_hashes(hash_bytes("unspecified"), instruction_index_);
  bool has_stored_result = false;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor& old_tensor = *trace_.shapes.get_method().get_tensor(old_operands[i].value);
    const Tensor& tensor = *method_.get_tensor(operands[i].value);
    const bool is_read = operands[i].access_kind != AccessKind::Write;
    const int operand_axis = window.operand_axes[i];
    const ops::IndexRange rows = is_read ? tile.input : tile.result;
    const auto take_rows = [&](ops::IndexRange range) {
      if (operand_axis == ops::kReplicatedAxis) return unsplit.contents[i];
      return trace_.slice_tracker.take_slice(unsplit.contents[i], old_tensor, /*has_fixed_shape=*/true,
                                             {operand_axis, range.begin, range.end});
    };
    Shape expected_sizes = old_tensor.sizes;
    if (operand_axis != ops::kReplicatedAxis) expected_sizes[operand_axis] = rows.get_length();
    if (!trace_.shapes.has_fixed_shape(old_operands[i].value) || !shapes_.has_fixed_shape(operands[i].value) ||
        tensor.sizes != expected_sizes || tensor.dtype != old_tensor.dtype ||
        tensor.dim_order != old_tensor.dim_order || (is_read && contents[i] != take_rows(rows))) {
      throw_mismatch(fmt::format("has the wrong slice for operand {}", i));
    }
    if (is_read) continue;
    if (operand_axis == ops::kReplicatedAxis || std::exchange(has_stored_result, true)) {
      assign_term(operands[i].value, combine_hashes(unspecified_term, i));
      continue;
    }
    store_content(operands[i].value,
                  trace_.slice_tracker.add_margins(take_rows(*valid_rows), tensor,
                                                   {axis, valid_rows->begin - begin, valid_rows->end - begin},
                                                   combine_hashes(unspecified_term, i)));
  }
}

}  // namespace ptescope::plan::verify
