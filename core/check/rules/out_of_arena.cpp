#include "core/analysis/address_map.h"
#include "core/check/rules/rules.h"

namespace ptescope::check::rules {

void check_out_of_arena(const analysis::Analysis& analysis, const Target& /*target*/, Findings& findings) {
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    const std::vector<Arena>& arenas = method.method->arenas;
    // Arena IDs start at 1, so arena `id` is `arenas[id - 1]`.
    const auto is_out_of_bounds = [&](const analysis::ByteRange& range) {
      return range.start.arena - 1 >= arenas.size() || range.end().offset > arenas[range.start.arena - 1].bytes;
    };
    Finding finding{.severity = Severity::Error,
                    .certainty = Certainty::Proved,
                    .method = method.method->name,
                    .fix = "Export again. If a custom planner made this plan, its arena sizes are wrong.",
                    .effect = RuntimeEffect::FailsToLoad};
    for (const analysis::StorageId id : method.dataflow.storages.get_ids()) {
      const analysis::Storage& storage = method.dataflow.storages[id];
      if (!storage.placement) continue;
      // The ExecuTorch runtime checks the range of every tensor value, and a view may extend beyond its base.
      analysis::ByteRange range = analysis::get_range(storage);
      const Tensor* base = method.method->get_tensor(storage.get_defining_value());
      const bool base_fits = base && base->placement && !is_out_of_bounds(analysis::get_range(*base));
      std::optional<ValueId> out_of_bounds_view;
      for (const ValueId value : storage.values) {
        const Tensor& tensor = *method.method->get_tensor(value);
        if (!tensor.placement || !is_out_of_bounds(analysis::get_range(tensor))) continue;
        range = analysis::get_range(tensor);
        if (base_fits) out_of_bounds_view = value;
      }
      if (!is_out_of_bounds(range)) continue;
      finding.bytes += range.bytes;
      finding.locations.push_back(
          {storage.accesses.empty() ? std::nullopt : std::optional(storage.accesses[0].instruction_index), id});
      if (!finding.message.empty()) continue;
      const std::uint32_t arena_id = range.start.arena;
      std::string tensor_description = analysis::describe_storage(method, id);
      if (out_of_bounds_view) {
        const Tensor& tensor = *method.method->get_tensor(*out_of_bounds_view);
        const bool is_dynamic = tensor.dynamism != ShapeDynamism::Static;
        tensor_description = fmt::format(
            "view %{} of the {} has the {} {} ({} bytes, and its base has {}) and", to_index(*out_of_bounds_view),
            tensor_description, is_dynamic ? "upper bound" : "type", describe_tensor(tensor),
            format_thousands(tensor.get_size_bytes()), format_thousands(base->get_size_bytes()));
        if (is_dynamic)
          finding.fix =
              "Tighten the bound of the view's computed size with torch._check, or replace the view with a copy using "
              "ExecutorchBackendConfig(remove_view_copy=False).";
      }
      finding.message = fmt::format(
          "The {} {}, so the method cannot be loaded.", tensor_description,
          arena_id - 1 >= arenas.size()
              ? fmt::format("is in arena {}, and there {}", arena_id,
                            arenas.size() == 1 ? "is only one" : fmt::format("are {}", arenas.size()))
              : fmt::format("ends at byte {} of arena {}, whose size is {}", format_thousands(range.end().offset),
                            arena_id, format_thousands(arenas[arena_id - 1].bytes)));
    }
    if (finding.locations.size() > 1)
      finding.message +=
          fmt::format(" In total, {} are out of bounds.", format_count(finding.locations.size(), "tensor"));
    if (!finding.locations.empty()) findings.push_back(std::move(finding));
  }
}

}  // namespace ptescope::check::rules
