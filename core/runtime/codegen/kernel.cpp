#include "core/runtime/codegen/kernel.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_set>

#include "core/support/error.h"
#include "core/support/hash.h"
#include "core/support/id_vector.h"

namespace ptescope::runtime {
namespace {

std::int64_t get_element_offset(const BindingRange& binding, DType dtype) {
  if (binding.offset_bytes % get_element_bytes(dtype) != 0)
    throw_error("a {} tensor is not aligned to its element size of {} bytes", get_dtype_name(dtype),
                get_element_bytes(dtype));
  return binding.offset_bytes / get_element_bytes(dtype);
}

/// Extracts element `element_index` from the 32-bit words of `texel`. The index need not be constant.
Expr decode_element(const Expr& texel, DType dtype, const Expr& element_index) {
  const auto get_word = [&](const Expr& index) { return make_call("[]", ComputeType::Int, {texel, index}); };
  const std::int64_t element_size = get_element_bytes(dtype);
  if (element_size == 8) {
    return make_call(dtype == DType::Float64 ? "pack_double" : "pack_long", get_compute_type(dtype),
                     {get_word(element_index * 2), get_word(element_index * 2 + 1)});
  }
  const Expr bits = get_word(element_index * element_size / 4) >> element_index * element_size % 4 * 8;
  switch (dtype) {
    case DType::Float32:
      return make_call("intBitsToFloat", ComputeType::Float, {bits});
    case DType::BFloat16:
      return make_call("intBitsToFloat", ComputeType::Float, {bits << 16});
    case DType::Float16:
      return make_call("unpack_half", ComputeType::Float, {bits});
    case DType::Bool:
      return cast(bits & 0xff, ComputeType::Bool);
    default:
      return convert(bits, dtype);
  }
}

/// Returns the 32-bit words that store `value` as `dtype`.
std::vector<Expr> encode_element(const Expr& value, DType dtype) {
  if (get_element_bytes(dtype) == 8)
    return {make_call("get_low_word", ComputeType::Int, {value}),
            make_call("get_high_word", ComputeType::Int, {value})};
  if (dtype == DType::Float16) return {make_call("pack_half", ComputeType::Int, {value})};
  const Expr bits = value->type == ComputeType::Float ? make_call("floatBitsToInt", ComputeType::Int, {value})
                                                      : cast(value, ComputeType::Int);
  if (get_element_bytes(dtype) == 4) return {bits};
  return {(dtype == DType::BFloat16 ? bits >> 16 : bits) & (get_element_bytes(dtype) == 2 ? 0xffff : 0xff)};
}

Expr make_fetch(std::int64_t operand_index, std::int64_t texel_bytes, const Expr& texel) {
  return Expr(Term{.op = Op::Fetch,
                   .type = ComputeType::Texel,
                   .args = {texel},
                   .immediate = operand_index,
                   .factors = {texel_bytes}});
}

/// Replaces each Read with a Fetch. Reads that provably fall in the same wide texel share one fetch.
std::vector<Expr> lower_reads_to_fetches(const std::vector<Expr>& roots, const Kernel& kernel,
                                         const CodegenTarget& target) {
  const auto get_elements_per_texel = [](const Expr& read) -> std::int64_t {
    return kMaxTexelBytes / get_element_bytes(read->dtype);
  };
  const auto get_wide_texel_key = [&](const Expr& read) {
    return std::pair(read->immediate, (read->args[0] / get_elements_per_texel(read))->hash);
  };
  std::map<std::pair<std::int64_t, std::uint64_t>, int> read_counts;
  for (const Expr& term : collect_subexpressions(roots)) {
    if (term->op == Op::Read && (term->args[0] % get_elements_per_texel(term)).get_constant_value())
      ++read_counts[get_wide_texel_key(term)];
  }
  return Rewriter([&](const Expr& read, Rewriter& rewriter) -> std::optional<Expr> {
    if (read->op != Op::Read) return std::nullopt;
    const std::int64_t element_size = get_element_bytes(read->dtype);
    const std::uint64_t operand_bytes = kernel.operands[read->immediate].size_bytes;
    if (operand_bytes / kMaxTexelBytes >= target.max_texel_count)
      throw_error("a tensor of {} bytes exceeds the device's texel buffer limit of {} texels", operand_bytes,
                  target.max_texel_count);
    const Expr offset = rewriter(read->args[0]);
    const bool shares_wide_texel =
        (offset % get_elements_per_texel(read)).get_constant_value() && read_counts[get_wide_texel_key(read)] > 1;
    if (!shares_wide_texel && operand_bytes / element_size <= target.max_texel_count)
      return decode_element(make_fetch(read->immediate, element_size, offset), read->dtype, /*element_index=*/0);
    return decode_element(make_fetch(read->immediate, kMaxTexelBytes, offset / get_elements_per_texel(read)),
                          read->dtype, offset % get_elements_per_texel(read));
  })(roots);
}

/// Merges lane-invariant fetches: each lane performs one of them, and subgroup shuffles distribute the results.
std::vector<Expr> share_fetches(const std::vector<Expr>& roots, const Expr& lane) {
  std::unordered_set<std::uint64_t> lane_varying_hashes{lane->hash};
  std::map<std::array<std::int64_t, 3>, std::vector<Expr>> fetch_groups;
  for (const Expr& term : collect_subexpressions(roots)) {
    const bool is_lane_varying =
        std::ranges::any_of(term->args, [&](const Expr& arg) { return lane_varying_hashes.contains(arg->hash); });
    if (term->op == Op::Fetch && !is_lane_varying)
      fetch_groups[{term->immediate, term->factors[0], term->loop_level}].push_back(term);
    // A fetch cannot be merged with another fetch that its index depends on.
    if (is_lane_varying || term->op == Op::Fetch) lane_varying_hashes.insert(term->hash);
  }
  Rewriter rewriter;
  for (const auto& [key, fetches] : fetch_groups) {
    for (std::size_t first_fetch_index = 0; first_fetch_index + 1 < fetches.size();
         first_fetch_index += get_extent(lane)) {
      const auto batch = std::span(fetches).subspan(
          first_fetch_index, std::min<std::size_t>(get_extent(lane), fetches.size() - first_fetch_index));
      const Expr first_texel_index = batch[0]->args[0];
      Expr lane_offset = 0;
      for (std::size_t lane_index = 1; lane_index < batch.size(); ++lane_index)
        lane_offset = select(equal(lane, lane_index), batch[lane_index]->args[0] - first_texel_index, lane_offset);
      const Expr shared_fetch = rebuild_term(*batch[0], {first_texel_index + lane_offset});
      for (std::size_t lane_index = 0; lane_index < batch.size(); ++lane_index)
        rewriter.replace(batch[lane_index],
                         make_call("subgroupShuffle", ComputeType::Texel, {shared_fetch, lane_index}));
    }
  }
  return rewriter(roots);
}

Expr unroll_loops(const Expr& root, const Tiling& tiling) {
  return Rewriter([&](const Expr& loop, Rewriter& rewriter) -> std::optional<Expr> {
    if (loop->op != Op::Reduce || tiling.factors[loop->args[0]->immediate] == 1) return std::nullopt;
    const int factor = tiling.factors[loop->args[0]->immediate];
    const Expr counter = make_variable(get_extent(loop->args[0]) / factor, loop->args[0]->immediate);
    const Expr body = rewriter(loop->args[1]);
    std::optional<Expr> unrolled_body;
    for (int copy_index = 0; copy_index < factor; ++copy_index) {
      Rewriter substitute;
      substitute.replace(loop->args[0], counter * factor + copy_index);
      unrolled_body = unrolled_body ? apply_op(loop->name, {*unrolled_body, substitute(body)}) : substitute(body);
    }
    return counter.get_constant_value() ? *unrolled_body
                                        : rebuild_term(*loop, {counter, *unrolled_body, loop->args[2]});
  })(root);
}

/// Merges the stores of `invocation` into wide texels, provided that they fill those texels completely.
void widen_stores(InvocationBody& invocation) {
  const std::int64_t stores_per_texel = kMaxTexelBytes / invocation.store_texel_bytes;
  const std::vector<TexelStore>& narrow_stores = invocation.stores;
  if (narrow_stores.size() % stores_per_texel != 0) return;
  std::map<std::uint64_t, TexelStore> wide_stores;
  std::set<std::uint64_t> texel_hashes;
  for (const TexelStore& store : narrow_stores) {
    const auto slot_index = (store.texel % stores_per_texel).get_constant_value();
    if (!slot_index || store.condition.get_constant_value() != 1 || !texel_hashes.insert(store.texel->hash).second)
      return;
    const Expr texel = store.texel / stores_per_texel;
    TexelStore& wide_store =
        wide_stores.try_emplace(texel->hash, TexelStore{texel, std::vector<Expr>(4), /*condition=*/true}).first->second;
    for (std::size_t word_index = *slot_index * invocation.store_texel_bytes / 4; const Expr& bits : store.words) {
      const Expr shifted = bits << *slot_index * invocation.store_texel_bytes % 4 * 8;
      wide_store.words[word_index] =
          wide_store.words[word_index].get_constant_value() == 0 ? shifted : wide_store.words[word_index] | shifted;
      ++word_index;
    }
  }
  if (wide_stores.size() * stores_per_texel != narrow_stores.size()) return;
  invocation.stores.clear();
  for (auto& [hash, store] : wide_stores) invocation.stores.push_back(std::move(store));
  invocation.store_texel_bytes = kMaxTexelBytes;
}

}  // namespace

Kernel make_kernel(const FusionGroup& group, std::vector<BindingRange> operands, const BindingRange& result) {
  const TensorNode& node = *group.node;
  Kernel kernel{.dtype = node.dtype, .accumulates = node.accumulates, .operands = std::move(operands)};
  std::vector<Expr> roots = node.axes;
  roots.insert(roots.end(), {group.offset, group.value, group.condition});
  std::map<std::int64_t, Expr> variables;
  std::map<std::int64_t, Expr> checks;
  for (const Expr& term : collect_subexpressions(roots)) {
    if (term->op == Op::Variable) variables.emplace(term->immediate, term);
    if (term->op == Op::Check) checks.emplace(term->immediate, term);
  }
  // Only a check's id, bounds and message are needed to report a fault, so its checked value is replaced with 0.
  for (const auto& [id, check] : checks)
    kernel.checks.push_back(rebuild_term(*check, {0, check->args[1], check->args[2]}));

  Rewriter renumber([&](const Expr& expr, Rewriter& rewriter) -> std::optional<Expr> {
    if (expr->op != Op::Read && expr->op != Op::Check) return std::nullopt;
    Term term = *expr;
    term.args = rewriter(expr->args);
    if (expr->op == Op::Check) {
      term.immediate = std::distance(checks.begin(), checks.find(expr->immediate)) + 1;
    } else {
      term.immediate = std::ranges::find(group.operands, std::exchange(term.node, nullptr)) - group.operands.begin();
      term.args[0] = term.args[0] + get_element_offset(kernel.operands[term.immediate], term.dtype);
    }
    return Expr(std::move(term));
  });
  for (std::int64_t last_id = kLaneVariableId; const auto& [id, original] : variables) {
    renumber.replace(original, make_variable(get_extent(original), ++last_id));
  }
  kernel.axes = renumber(node.axes);
  kernel.offset = renumber(group.offset) + get_element_offset(result, node.dtype);
  kernel.value = renumber(group.value);
  kernel.condition = renumber(group.condition);

  kernel.hash = mix_hash(to_index(kernel.dtype), kernel.accumulates);
  for (const Expr& axis : kernel.axes) kernel.hash = mix_hash(kernel.hash, axis->hash);
  for (const Expr& root : {kernel.offset, kernel.value, kernel.condition})
    kernel.hash = mix_hash(kernel.hash, root->hash);
  for (const BindingRange& binding : kernel.operands) kernel.hash = mix_hash(kernel.hash, binding.size_bytes);
  return kernel;
}

InvocationBody apply_tiling(const Kernel& kernel, const Tiling& tiling, const CodegenTarget& target) {
  InvocationBody invocation{.store_texel_bytes = static_cast<std::int64_t>(get_element_bytes(kernel.dtype))};
  Index axes = kernel.axes;
  Expr value = unroll_loops(kernel.value, tiling);
  if (kernel.accumulates) {
    invocation.serial_counter = axes.back();
    axes.pop_back();
    const Expr previous_value =
        decode_element(make_fetch(kResultOperand, invocation.store_texel_bytes, kernel.offset), kernel.dtype, 0);
    value = convert(previous_value + value, kernel.dtype);
  }
  std::erase_if(axes, [](const Expr& axis) { return axis.get_constant_value().has_value(); });
  // The lane axis goes outermost, so that the rows that a subgroup streams stay cached while the other axes vary.
  if (tiling.is_streaming)
    std::ranges::stable_partition(axes, [&](const Expr& axis) { return axis->immediate == tiling.lane_axis_id; });
  const Expr lane = make_variable(target.subgroup_size, kLaneVariableId);
  Shape tile_sizes;
  Shape grid_sizes;
  for (const Expr& axis : axes) {
    tile_sizes.push_back(tiling.factors[axis->immediate]);
    grid_sizes.push_back((get_extent(axis) - 1) /
                             (tile_sizes.back() * (axis->immediate == tiling.lane_axis_id ? get_extent(lane) : 1)) +
                         1);
  }
  invocation.invocation_count = get_element_count(grid_sizes);
  Index tile_index = unflatten_offset(make_variable(invocation.invocation_count, kInvocationVariableId), grid_sizes);
  for (std::size_t dim = 0; dim < axes.size(); ++dim) {
    if (axes[dim]->immediate != tiling.lane_axis_id) continue;
    tile_index[dim] = minimum(
        tiling.is_streaming ? lane * grid_sizes[dim] + tile_index[dim] : tile_index[dim] * get_extent(lane) + lane,
        (get_extent(axes[dim]) - 1) / tile_sizes[dim]);
  }

  // A partial tile clamps its index to the last element, and so stores the same value more than once.
  std::vector<Expr> roots;
  for (std::int64_t copy_index = 0; copy_index < count_elements_checked(tile_sizes); ++copy_index) {
    const Index index_in_tile = unflatten_offset(copy_index, tile_sizes);
    Rewriter substitute;
    for (std::size_t dim = 0; dim < axes.size(); ++dim) {
      substitute.replace(axes[dim],
                         minimum(tile_index[dim] * tile_sizes[dim] + index_in_tile[dim], get_extent(axes[dim]) - 1));
    }
    for (const Expr& root : {kernel.offset, value, kernel.condition}) roots.push_back(substitute(root));
  }
  roots = lower_reads_to_fetches(roots, kernel, target);
  if (tiling.subgroup_strategy == SubgroupStrategy::SharedFetch) roots = share_fetches(roots, lane);
  // `roots` holds an offset, a value and a condition for each element of the tile.
  for (std::size_t index = 0; index < roots.size(); index += 3) {
    invocation.stores.push_back({roots[index], encode_element(roots[index + 1], kernel.dtype), roots[index + 2]});
  }
  widen_stores(invocation);
  return invocation;
}

}  // namespace ptescope::runtime
