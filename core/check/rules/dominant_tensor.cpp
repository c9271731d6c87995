#include "core/check/rules/rules.h"
#include "core/ops/naming_conventions.h"

namespace ptescope::check::rules {
namespace {

/// Whether `storage` is an input of the method, and only quantize kernels whose `scale` is not a tensor read it.
bool is_input_of_quantize_only(const analysis::MethodAnalysis& method, const analysis::Storage& storage) {
  return storage.kind == analysis::StorageKind::Input && !storage.is_output && !storage.accesses.empty() &&
         std::ranges::all_of(storage.accesses, [&](const analysis::Access& access) {
           const KernelCall* call = method.method->instructions[access.instruction_index].get_kernel_call();
           return call && ops::guess_trait(method.method->operators[call->op], ops::Trait::Quantizes) &&
                  !method.method->get_tensor(method.method->find_argument(*call, "scale"));
         });
}

/// Reports the float32 inputs of a statically quantized method if they use over half of the peak of `arena`.
void check_float_inputs(const analysis::MethodAnalysis& method, const analysis::ArenaUsage& arena, Findings& findings) {
  Finding finding{.severity = Severity::Note,
                  .certainty = Certainty::Proved,
                  .method = method.method->name,
                  .subject = "float input"};
  std::vector<std::string> descriptions;
  for (const ValueId input : method.method->inputs) {
    const Tensor* tensor = method.method->get_tensor(input);
    const std::optional<analysis::StorageId> id = method.dataflow.get_storage(input);
    if (!tensor || !id || tensor->dtype != DType::Float32) continue;
    const analysis::Storage& storage = method.dataflow.storages[*id];
    if (!storage.placement || storage.placement->arena != arena.id || !is_input_of_quantize_only(method, storage) ||
        !storage.is_live(arena.peak_instruction))
      continue;
    descriptions.push_back(describe_tensor(*tensor));
    finding.bytes += storage.bytes;
    finding.locations.push_back({storage.accesses.front().instruction_index, id});
  }
  if (finding.bytes < kKiB || finding.bytes * 2 <= arena.peak_live_bytes) return;
  const bool is_single = descriptions.size() == 1;
  finding.message =
      fmt::format("The {} {} {} {}, which is {} of the peak, although the method only quantizes {}.",
                  is_single ? "input" : "inputs", analysis::format_truncated_list(descriptions),
                  is_single ? "uses" : "use", format_bytes(finding.bytes),
                  format_percent(static_cast<double>(finding.bytes) / static_cast<double>(arena.peak_live_bytes)),
                  is_single ? "it" : "them");
  finding.fix =
      "Let the application quantize the input: run `ptescope replan --quantized-io`, or export with the QuantizeInputs "
      "pass.";
  findings.push_back(std::move(finding));
}

}  // namespace

void check_dominant_tensor(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    if (method.arenas.empty()) continue;
    const analysis::ArenaUsage& arena =
        *std::ranges::max_element(method.arenas, {}, &analysis::ArenaUsage::peak_live_bytes);
    check_float_inputs(method, arena, findings);
    if (arena.peak_live_bytes <= 16 * kKiB * kKiB) continue;
    const analysis::Dataflow& dataflow = method.dataflow;
    std::uint64_t dynamic_bytes = 0;
    std::optional<analysis::StorageId> largest_dynamic, largest_output;
    const auto update_largest = [&](std::optional<analysis::StorageId>& largest, analysis::StorageId id) {
      if (!largest || dataflow.storages[id].bytes > dataflow.storages[*largest].bytes) largest = id;
    };
    for (const analysis::StorageId id : dataflow.storages.get_ids()) {
      const analysis::Storage& storage = dataflow.storages[id];
      const Tensor* tensor = method.method->get_tensor(storage.get_defining_value());
      if (!tensor || !storage.placement || storage.placement->arena != arena.id ||
          storage.kind == analysis::StorageKind::State)
        continue;
      if (storage.is_output) update_largest(largest_output, id);
      if (tensor->dynamism == ShapeDynamism::Static || !storage.is_live(arena.peak_instruction)) continue;
      dynamic_bytes += storage.bytes;
      update_largest(largest_dynamic, id);
    }
    dynamic_bytes = std::min(dynamic_bytes, arena.peak_live_bytes);
    Finding finding{.certainty = Certainty::Inferred, .method = method.method->name};
    const auto format_peak_fraction = [&](std::uint64_t bytes) {
      return format_percent(static_cast<double>(bytes) / static_cast<double>(arena.peak_live_bytes));
    };
    const Tensor* output =
        largest_output ? method.method->get_tensor(dataflow.storages[*largest_output].get_defining_value()) : nullptr;
    // An output is assumed to be logits if its shape looks like [batch, tokens, vocabulary]. Logits are reported if
    // they exceed a third of `arena.peak_live_bytes`, and any other output if it exceeds half.
    const bool is_logits = output && output->sizes.size() == 3 && output->sizes[1] > 1 && output->sizes[2] >= 1000;
    if (output && output->get_size_bytes() * (is_logits ? 3 : 2) > arena.peak_live_bytes) {
      finding.subject = "output";
      finding.bytes = output->get_size_bytes();
      finding.message =
          fmt::format("The output {} uses {}, which is {} of the peak.{}", describe_tensor(*output),
                      format_bytes(finding.bytes), format_peak_fraction(finding.bytes),
                      is_logits ? " It looks like logits for every token, and generation needs only the last." : "");
      finding.fix = is_logits
                        ? "Return only the last token's logits (generate_full_logits off, or logits_to_keep=1), or "
                          "bound the prompt with `ptescope replan --max-shape`."
                        : "Make it caller-allocated with MemoryPlanningPass(alloc_graph_output=False), or return a "
                          "smaller output.";
      finding.locations = {{arena.peak_instruction, largest_output}};
    } else if (dynamic_bytes * 2 > arena.peak_live_bytes) {
      finding.subject = "bound";
      finding.bytes = dynamic_bytes;
      finding.message =
          fmt::format("Dynamic tensors at their upper bounds use {}, which is {} of the peak. The largest is the {}.",
                      format_bytes(dynamic_bytes), format_peak_fraction(dynamic_bytes),
                      analysis::describe_storage(method, *largest_dynamic));
      finding.fix = "If inputs are smaller in practice, lower the bound with `ptescope replan --max-shape`.";
      finding.locations = {{arena.peak_instruction, largest_dynamic}};
    } else {
      continue;
    }
    findings.push_back(std::move(finding));
  }
}

}  // namespace ptescope::check::rules
