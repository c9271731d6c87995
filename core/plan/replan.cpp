#include "core/plan/replan.h"

#include <algorithm>
#include <expected>
#include <numeric>
#include <ranges>

#include "core/format/save.h"
#include "core/ops/naming_conventions.h"
#include "core/plan/buffer_graph/memory_plan.h"
#include "core/plan/passes/pipeline.h"
#include "core/plan/repartitioner.h"
#include "core/plan/share/frozen_copies.h"
#include "core/plan/shared_arenas.h"
#include "core/plan/verify/verify.h"
#include "core/program/backend_traits.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::plan {
namespace {

/// Returns the size of the arenas of `method` minus the state that `original` has in them. Skips each arena in which
/// `original` has no working memory.
std::uint64_t get_non_state_arena_bytes(const Method& method, const analysis::MethodAnalysis& original) {
  std::uint64_t total_bytes = 0;
  for (const analysis::ArenaUsage& arena : original.arenas) {
    // An arena that contains only state may also hold the state of other methods.
    const auto is_working_in_arena = [&](const analysis::Storage& storage) {
      return is_working_memory(storage) && storage.placement->arena == arena.id;
    };
    if (std::ranges::none_of(original.dataflow.storages, is_working_in_arena)) continue;
    total_bytes += std::max(get_arena_bytes(method, arena.id), arena.state_bytes) - arena.state_bytes;
  }
  return total_bytes;
}

/// Whether the input plan has overlaps or out-of-bounds tensors, so that the new plan may need larger arenas.
bool needs_repair(const analysis::MethodAnalysis& analysis) {
  const Method& method = *analysis.method;
  const auto exceeds_arena = [&](const std::optional<Placement>& placement, std::uint64_t bytes) {
    return placement && placement->offset + bytes > get_arena_bytes(method, placement->arena);
  };
  // A view's upper-bound shape may need more bytes than its base tensor has, so each value is checked as well.
  const auto has_overrun = [&](const analysis::Storage& storage) {
    return exceeds_arena(storage.placement, storage.bytes) || std::ranges::any_of(storage.values, [&](ValueId value) {
             return method.get_tensor(value) &&
                    exceeds_arena(method.get_tensor(value)->placement, method.get_tensor(value)->get_size_bytes());
           });
  };
  return !analysis.hazards.empty() || std::ranges::any_of(analysis.dataflow.storages, has_overrun);
}

/// Throws TransformRejected if a hazard between two storages with the same byte range is ambiguous. A tensor that an
/// instruction writes is assumed to hold the written data. A view that no instruction defines is identified only by its
/// address, so it could be a view of either storage. A hazard between two state tensors is also ambiguous.
void require_unambiguous_aliasing(const analysis::MethodAnalysis& analysis) {
  const Method& method = *analysis.method;
  for (const analysis::Hazard& hazard : analysis.hazards) {
    const analysis::Storage& writer = analysis.dataflow.storages[hazard.writer];
    const analysis::Storage& clobbered = analysis.dataflow.storages[hazard.clobbered];
    if (writer.placement != clobbered.placement || writer.bytes != clobbered.bytes) continue;
    const bool has_view = std::ranges::any_of(writer.values | std::views::drop(1), [&](ValueId value) {
      const auto defines_value = [&](const Instruction& instruction) {
        const auto* move = std::get_if<MoveCall>(&instruction.call);
        return (move && move->to == value) ||
               (instruction.get_kernel_call() && instruction.get_kernel_call()->result == value);
      };
      return std::ranges::none_of(method.instructions, defines_value);
    });
    if (has_view || (writer.kind == analysis::StorageKind::State && clobbered.kind == analysis::StorageKind::State)) {
      throw_rejected(
          "in {}, instruction {} overwrites {} while it is live, and a view of those bytes could refer to either "
          "tensor",
          method.name, hazard.instruction_index, describe_value(method, clobbered.get_defining_value()));
    }
  }
}

/// Plans, emits and verifies one method from its buffer graph.
class MethodEmitter {
 public:
  MethodEmitter(const analysis::MethodAnalysis& original, const PlanConstraints& constraints, MemoryPlanOptions options,
                MethodReplan& report)
      : original_(original),
        constraints_(constraints),
        options_(std::move(options)),
        report_(report),
        allows_growth_(needs_repair(original)) {
    if (allows_growth_) disjoint_reference_ = disable_buffer_reuse(original);
  }

  /// Emits `graph` with new offsets. On failure, falls back to new offsets without rewrites, and then to the original
  /// method. Throws TransformRejected instead of that last fallback if verification failed or `allows_growth_` is set.
  Method emit_with_fallback(BufferGraph& graph) {
    auto method = try_emit(graph);
    if (!method && graph.are_views_elided) {
      report_.notes.push_back(fmt::format("The rewrites were skipped, since {}.", method.error().reason));
      report_.saved_bytes = {};
      report_.applied_counts = {};
      report_.estimated_slowdown = 0;
      BufferGraph unrewritten_graph(original_, constraints_.alignment, /*should_elide_views=*/false);
      method = try_emit(unrewritten_graph);
    }
    if (allows_growth_ && method)
      report_.notes.emplace_back("The input plan had overlapping or out-of-bounds tensors; the new plan repairs them.");
    if (method) return std::move(*method);
    if (allows_growth_ || method.error().is_verification_failure)
      throw_rejected("{} cannot be replanned, since {}", original_.method->name, method.error().reason);
    report_.packing_statuses.assign(original_.arenas.size(), {PackingStatus::Kind::OffsetsKept});
    for (int instruction_index = 0; instruction_index < std::ssize(original_.method->instructions); ++instruction_index)
      report_.origins.push_back({instruction_index});
    for (const ValueId value : get_persistent_values(original_)) state_value_map.emplace(value, value);
    return *original_.method;
  }

  void allow_growth() { allows_growth_ = true; }

  std::map<ValueId, ValueId> state_value_map;  ///< From state value IDs in the original to those in the emitted method.

 private:
  struct Failure {
    std::string reason;
    bool is_verification_failure = false;
  };

  std::expected<Method, Failure> try_emit(BufferGraph& graph) {
    const auto memory_plan = plan_offsets(graph, constraints_, options_);
    const auto fits_in_arena = [](std::uint64_t bytes, const Arena& old_arena) { return bytes <= old_arena.bytes; };
    if (!memory_plan ||
        (!allows_growth_ && !std::ranges::equal(memory_plan->arena_bytes, original_.method->arenas, fits_in_arena)))
      return std::unexpected(Failure{"an arena would grow"});
    EmittedMethod emitted = emit_method(graph, *memory_plan);
    if (const auto difference =
            find_semantic_difference(original_, disjoint_reference_ ? *disjoint_reference_ : *original_.method,
                                     emitted.method, emitted.witness)) {
      return std::unexpected(Failure{"the verifier found that " + *difference, /*is_verification_failure=*/true});
    }
    state_value_map.insert_range(emitted.witness.state);
    report_.packing_statuses = memory_plan->packing_statuses;
    report_.origins = std::move(emitted.witness.origins);
    return std::move(emitted.method);
  }

  const analysis::MethodAnalysis& original_;
  const PlanConstraints& constraints_;
  MemoryPlanOptions options_;
  MethodReplan& report_;
  bool allows_growth_;  ///< Whether an arena may become larger than it is in the original.
  /// The verifier's reference if the input plan needs repair: the original method with disjoint offsets.
  std::optional<Method> disjoint_reference_;
};

/// Adds a note to `report` if `method` has in-place updates whose portable ExecuTorch kernel calls `memcpy` with equal
/// source and destination pointers.
void add_self_copy_note(const Method& method, MethodReplan& report) {
  const auto self_copy_count = std::ranges::count_if(method.instructions, [&](const Instruction& instruction) {
    const KernelCall* call = instruction.get_kernel_call();
    if (!call || ops::get_def(method, *call).in_place != ops::InPlaceSafety::SelfCopying) return false;
    const Tensor* source = method.get_tensor(call->args.front());
    const Tensor* result = method.get_tensor(call->args.back());
    return source && result && source->placement && source->placement == result->placement;
  });
  if (self_copy_count == 0) return;
  report.notes.push_back(
      fmt::format("In {}, the stock kernel calls memcpy with equal pointers, which common C libraries allow.",
                  format_count(self_copy_count, "in-place update")));
}

std::set<std::string> collect_kernel_names(const Program& program) {
  std::set<std::string> names;
  for (const Method& method : program.methods) {
    for (const Operator& op : method.operators) {
      if (!is_primitive(op.get_kind())) names.insert(op.get_full_name());
    }
  }
  return names;
}

/// Applies every rewrite but `Rewrite::Repartition` to the program of `analysis`, which is either that of `input` or a
/// repartitioned copy of it. The result keeps the alignment and the state layout of `input`, and is compared with it.
Replan replan_methods(const analysis::Analysis& analysis, const analysis::Analysis& input,
                      const ReplanSettings& requested_settings) {
  ReplanSettings settings = requested_settings;
  const bool forbids_overlap = std::ranges::any_of(analysis.program->methods, ops::forbids_operand_overlap);
  if (forbids_overlap) settings.disabled_rewrites.insert(Rewrite::InPlace);
  const PlanConstraints constraints = infer_plan_constraints(input);
  // Repartitioning counts as a rewrite only if it has changed the program.
  if (&analysis == &input) settings.disabled_rewrites.insert(Rewrite::Repartition);
  const bool has_rewrites = !settings.offsets_only && settings.disabled_rewrites.size() < kRewrites.size();
  Replan result{*analysis.program, std::vector<MethodReplan>(analysis.methods.size())};
  std::vector<std::unique_ptr<BufferGraph>> graphs;
  std::vector<BufferGraph*> graph_pointers;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    require_unambiguous_aliasing(method);
    graph_pointers.push_back(
        graphs.emplace_back(std::make_unique<BufferGraph>(method, constraints.alignment, has_rewrites)).get());
    graph_pointers.back()->allows_operand_overlap = settings.is_enabled(Rewrite::InPlace);
  }
  // Constants that may be copies of another method's state must not be rewritten, so that `share_state` can find them.
  for (const StateCopy& copy : list_frozen_candidates(analysis)) {
    BufferGraph& graph = *graphs[copy.method_index];
    if (const BufferId buffer = graph.get_buffer(copy.value); buffer != kNoBuffer)
      graph.buffers[buffer].is_opaque = true;
  }
  if (has_rewrites) run_passes(graph_pointers, settings, analysis.program->file.bytes.size(), result.methods);

  StateRenumbering renumbering;
  for (const auto [original, graph, report, method] :
       std::views::zip(analysis.methods, graphs, result.methods, result.program.methods)) {
    if (settings.stop_token.stop_requested()) throw_error("the replan was canceled");
    if (requested_settings.is_enabled(Rewrite::InPlace) && ops::forbids_operand_overlap(*original.method))
      report.notes.emplace_back("No kernel runs in place, since Cadence's kernels forbid overlapping operands.");
    if (graph->retained_write_back_count > 0) {
      report.notes.push_back(fmt::format(
          "The method keeps {}, since a later instruction can reject an input and the state must then be unchanged.",
          format_count(graph->retained_write_back_count, "write-back to state", "write-backs to state")));
    }
    const MemoryPlanOptions options{get_arena_tail_padding(*original.method),
                                    {std::nullopt, settings.effort, settings.stop_token}};
    MethodEmitter emitter(original, constraints, options, report);
    method = emitter.emit_with_fallback(*graph);
    renumbering.push_back(std::move(emitter.state_value_map));
    graph.reset();
  }
  const std::vector<bool> is_resized_by_method =
      isolate_state(settings.analysis_before_bound_reduction ? *settings.analysis_before_bound_reduction : input,
                    result.program, renumbering, constraints.alignment);
  for (const auto [input_method, original, report, method, is_method_resized] :
       std::views::zip(input.methods, analysis.methods, result.methods, result.program.methods, is_resized_by_method)) {
    if (is_method_resized)
      report.notes.emplace_back(
          "An arena is padded so that state is not overwritten when a host shares arenas between methods.");
    report.name = method.name;
    report.working_before = get_working_bytes(input_method);
    report.working_after = get_non_state_arena_bytes(method, original);
    report.packing_saved_bytes = std::int64_t(report.working_before - report.working_after) -
                                 std::reduce(report.saved_bytes.begin(), report.saved_bytes.end());
    if (has_rewrites) add_self_copy_note(method, report);
  }
  std::ranges::set_difference(collect_kernel_names(result.program), collect_kernel_names(*input.program),
                              std::inserter(result.added_kernels, result.added_kernels.end()));
  return result;
}

/// Returns the repartitioner of the first backend of `method` that has one, or null.
const Repartitioner* find_method_repartitioner(const Method& method) {
  for (const Delegate& delegate : method.delegates) {
    if (const Repartitioner* repartitioner = find_repartitioner(delegate.backend)) return repartitioner;
  }
  return nullptr;
}

/// Makes `report`, which describes the replan of a repartitioned method, describe both steps. `original` and `staged`
/// are that method before and after repartitioning.
void add_repartition_to_report(const analysis::MethodAnalysis& original, const analysis::MethodAnalysis& staged,
                               const RepartitionedMethod& repartitioned, MethodReplan& report) {
  for (InstructionOrigin& origin : report.origins) {
    const InstructionOrigin& staged_origin = repartitioned.origins[origin.instruction_index];
    origin.instruction_index = staged_origin.instruction_index;
    origin.is_inserted |= staged_origin.is_inserted;
  }
  const std::int64_t saved_bytes = get_peak_working_bytes(original) - get_peak_working_bytes(staged);
  report.saved_bytes[to_index(Rewrite::Repartition)] = saved_bytes;
  report.packing_saved_bytes -= saved_bytes;
  report.applied_counts[to_index(Rewrite::Repartition)] = repartitioned.new_call_count;
  report.estimated_slowdown += repartitioned.estimated_slowdown;
  report.notes.push_back(repartitioned.description);
  if (report.working_after > report.working_before)
    report.notes.emplace_back("The arena grew, since it now holds tensors that were in the delegates' workspace.");
}

/// Repartitions each method that its backend can, verifies it, and replans the result. Returns nullopt if no method
/// changed, or if an arena other than the first would grow. Throws an Error if a result is not verified.
std::optional<Replan> repartition_and_replan(const analysis::Analysis& analysis, const ReplanSettings& settings) {
  std::optional<Program> program;
  std::map<std::size_t, RepartitionedMethod> repartitioned_methods;  // By method index.
  for (std::size_t index = 0; index < analysis.methods.size(); ++index) {
    const Repartitioner* repartitioner = find_method_repartitioner(*analysis.methods[index].method);
    if (!repartitioner || needs_repair(analysis.methods[index])) continue;
    if (!program) program = *analysis.program;
    if (auto repartitioned = repartitioner->rewrite_method(analysis.methods[index], settings, *program)) {
      program->methods[index] = std::move(repartitioned->method);
      repartitioned_methods.emplace(index, std::move(*repartitioned));
    }
  }
  if (repartitioned_methods.empty()) return std::nullopt;
  const auto staged = analysis::make_shared_analysis(std::move(*program));
  ReplanSettings remaining_settings = settings;
  for (const auto& [index, repartitioned] : repartitioned_methods) {
    const analysis::MethodAnalysis& original = analysis.methods[index];
    if (const auto difference = find_method_repartitioner(*original.method)
                                    ->find_difference(original, staged->methods[index], repartitioned.origins))
      throw_rejected("in {}, the verifier found that {}", original.method->name, *difference);
    if (settings.max_slowdown) {
      remaining_settings.max_slowdown =
          std::min(*remaining_settings.max_slowdown, *settings.max_slowdown - repartitioned.estimated_slowdown);
    }
  }
  Replan result = replan_methods(*staged, analysis, remaining_settings);
  for (const auto& [index, repartitioned] : repartitioned_methods) {
    // A host may provide the other arenas from memories of a fixed size.
    for (std::uint32_t arena = 2; arena <= result.program.methods[index].arenas.size(); ++arena) {
      if (get_arena_bytes(result.program.methods[index], arena) >
          get_arena_bytes(*analysis.methods[index].method, arena))
        return std::nullopt;
    }
    add_repartition_to_report(analysis.methods[index], staged->methods[index], repartitioned, result.methods[index]);
  }
  return result;
}

std::uint64_t get_ram_bytes(const Program& program) {
  return analysis::make_shared_analysis(program)->memory.get_ram_bytes();
}

/// Returns a lower bound on the RAM that `replan_methods` reaches without repartitioning: the items that it cannot
/// reduce. If that is already too large, `replan` need not compute that plan.
std::uint64_t get_min_plain_ram_bytes(const analysis::Analysis& analysis) {
  using enum analysis::MemoryItem::Kind;
  std::uint64_t bytes = analysis.memory.get_ram_bytes();
  for (const analysis::MemoryItem& item : analysis.memory.items)
    bytes -= item.kind == Activations || item.kind == MethodMetadata ? item.bytes : 0;
  return bytes;
}

}  // namespace

std::uint64_t get_working_bytes(const analysis::MethodAnalysis& analysis) {
  return get_non_state_arena_bytes(*analysis.method, analysis);
}

std::int64_t get_peak_working_bytes(const analysis::MethodAnalysis& analysis) {
  std::int64_t total_bytes = 0;
  for (const analysis::ArenaUsage& arena : analysis.arenas) total_bytes += arena.peak_live_bytes - arena.state_bytes;
  return total_bytes;
}

Replan replan(const analysis::Analysis& analysis, const ReplanSettings& settings) {
  // By default, a smaller saving is not worth changing the delegates.
  constexpr std::uint64_t kMinDefaultSavedBytes = 64 * 1024;
  format::require_pte(*analysis.program);
  std::optional<Replan> repartitioned;
  std::string failure;
  try {
    if (settings.is_enabled(Rewrite::Repartition)) repartitioned = repartition_and_replan(analysis, settings);
  } catch (const Error& error) {
    failure = error.what();
  }
  // The repartitioned program is chosen if the other one needs more RAM than this.
  const std::uint64_t break_even_bytes =
      repartitioned ? get_ram_bytes(repartitioned->program) + (settings.max_slowdown ? 0 : kMinDefaultSavedBytes) : 0;
  if (repartitioned && get_min_plain_ram_bytes(analysis) > break_even_bytes) return std::move(*repartitioned);
  Replan result = replan_methods(analysis, analysis, settings);
  if (repartitioned && get_ram_bytes(result.program) > break_even_bytes) return std::move(*repartitioned);
  if (!failure.empty()) {
    result.methods[analysis.get_main_method_index()].notes.push_back(
        fmt::format("The delegate calls were not repartitioned: {}.", failure));
  }
  return result;
}

std::shared_ptr<const analysis::Analysis> repair_hazards(const analysis::Analysis& analysis) {
  const auto has_hazards = [](const analysis::MethodAnalysis& method) { return !method.hazards.empty(); };
  if (std::ranges::none_of(analysis.methods, has_hazards)) return nullptr;
  return analysis::make_shared_analysis(replan(analysis, {.offsets_only = true, .effort = 0}).program);
}

Method disable_buffer_reuse(const analysis::MethodAnalysis& analysis) {
  constexpr std::uint64_t kConservativeAlignment = 4096;
  require_unambiguous_aliasing(analysis);
  BufferGraph graph(analysis, kConservativeAlignment, /*should_elide_views=*/false);
  return emit_method(graph, plan_disjoint_offsets(graph)).method;
}

Program assign_offsets(Program program, const analysis::Analysis& original) {
  const PlanConstraints constraints = infer_plan_constraints(original);
  StateRenumbering renumbering;
  const analysis::Analysis analysis = analysis::analyse(std::make_shared<const Program>(program));
  for (std::size_t method_index = 0; method_index < program.methods.size(); ++method_index) {
    Method& method = program.methods[method_index];
    const MemoryPlanOptions options{std::vector(method.arenas.size(), get_overread_bytes(method))};
    MethodReplan report;
    BufferGraph graph(analysis.methods[method_index], constraints.alignment, /*should_elide_views=*/false);
    MethodEmitter emitter(analysis.methods[method_index], constraints, options, report);
    emitter.allow_growth();
    method = emitter.emit_with_fallback(graph);
    renumbering.push_back(std::move(emitter.state_value_map));
  }
  isolate_state(original, program, renumbering, constraints.alignment);
  // An arena with shared state has the same size in all methods.
  for (const Placement& state_placement : constraints.shared_state) {
    std::uint64_t max_bytes = 0;
    for (const Method& method : program.methods)
      max_bytes = std::max(max_bytes, get_arena_bytes(method, state_placement.arena));
    for (Method& method : program.methods) {
      if (get_arena_bytes(method, state_placement.arena) > 0)
        method.arenas[state_placement.arena - 1].bytes = max_bytes;
    }
  }
  return program;
}

}  // namespace ptescope::plan
