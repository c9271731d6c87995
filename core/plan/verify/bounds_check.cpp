#include "core/plan/verify/bounds_check.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "core/analysis/shape_inference.h"
#include "core/ops/shapes.h"

namespace ptescope::plan {

std::optional<std::string> find_out_of_arena_range(const Method& method) {
  std::vector<ScratchBuffer> ranges;
  for (const ValueId value : method.values.get_ids()) {
    const Tensor* tensor = method.get_tensor(value);
    if (tensor && tensor->placement) ranges.push_back({*tensor->placement, tensor->get_size_bytes()});
  }
  for (const Instruction& instruction : method.instructions) {
    if (const DelegateCall* call = instruction.get_delegate_call()) ranges.append_range(call->scratch);
  }
  for (const auto& [placement, bytes] : ranges) {
    const auto [arena, offset] = placement;
    const bool has_arena = arena >= 1 && arena <= method.arenas.size();
    if (!has_arena || offset > method.arenas[arena - 1].bytes || bytes > method.arenas[arena - 1].bytes - offset)
      return fmt::format("{} bytes at offset {} lie outside arena {}", bytes, offset, arena);
  }
  return std::nullopt;
}

std::optional<std::string> find_unproved_bound(const Method& original, const Method& reduced) {
  analysis::ShapeOptions options;
  for (const ValueId input : reduced.inputs) {
    if (reduced.get_tensor(input)) options.input_bounds[input] = reduced.get_tensor(input)->sizes;
  }
  const ops::SymbolicShapes shapes = analysis::infer_shapes(original, options);
  for (const ValueId value : original.values.get_ids()) {
    const Tensor* original_tensor = original.get_tensor(value);
    if (!original_tensor || original_tensor->sizes == reduced.get_tensor(value)->sizes ||
        options.input_bounds.contains(value))
      continue;
    for (const auto [dim, old_size, new_size] :
         std::views::zip(shapes.get_shape(value), original_tensor->sizes, reduced.get_tensor(value)->sizes)) {
      if (new_size < old_size && shapes.get_range(dim).max > double(new_size)) {
        return fmt::format("value {} is not proved to fit in {}", to_index(value),
                           describe_tensor(*reduced.get_tensor(value)));
      }
    }
  }
  return std::nullopt;
}

std::optional<RunnerLimits> get_runner_limits(const Program& program) {
  const auto get_integer = [&](std::string_view name) {
    const std::vector<std::int64_t> integers = program.get_metadata(name);
    return integers.size() == 1 ? std::optional(integers[0]) : std::nullopt;
  };
  const auto sequence_length = get_integer("get_max_seq_len");
  if (!sequence_length) return std::nullopt;
  const std::int64_t context_length = get_integer("get_max_context_len").value_or(*sequence_length);
  const auto is_ring_only = get_integer("get_is_ring_only");
  return RunnerLimits{context_length, is_ring_only ? *is_ring_only != 0 : *sequence_length < context_length};
}

std::optional<std::string> find_runner_difference(const Program& original, const Program& reduced) {
  const auto original_limits = get_runner_limits(original), reduced_limits = get_runner_limits(reduced);
  if (original_limits == reduced_limits) return std::nullopt;
  if (original_limits && reduced_limits && original_limits->is_ring_only != reduced_limits->is_ring_only)
    return fmt::format("the stock text runner would {}treat the cache as a ring buffer",
                       reduced_limits->is_ring_only ? "" : "not ");
  // Without a cache the runner passes the entire sequence in each call, so the input bound limits the context length.
  if (original_limits && reduced_limits && !uses_kv_cache(original) &&
      reduced_limits->context_length < original_limits->context_length)
    return std::nullopt;
  return "the stock text runner would read a different context length";
}

bool uses_kv_cache(const Program& program) {
  const auto is_false = [&](std::string_view name) {
    return program.get_metadata(name) == std::vector<std::int64_t>{0};
  };
  return !is_false("use_kv_cache") && !is_false("get_use_kv_cache");
}

}  // namespace ptescope::plan
