#include "core/report/command_json.h"

#include "core/analysis/describe.h"
#include "core/partition/payload_writer.h"

namespace ptescope::report {
namespace {

/// Returns one array per matched state buffer, with an object for each method's copy of that buffer.
Json serialize_matches(const std::vector<plan::StateMatch>& matches) {
  Json buffers = Json::array();
  for (const plan::StateMatch& match : matches) {
    Json& copies = buffers.emplace_back(Json::array());
    for (const plan::StateCopy& copy : match) {
      copies.push_back({{"label", copy.label},
                        {"frozen", copy.is_frozen},
                        {"proposed", copy.is_proposed},
                        {"evidence", plan::describe_match_reason(copy)}});
    }
  }
  return buffers;
}

/// Each "operations" key holds a FLOP count.
Json serialize_method_partitioning(const analysis::MethodAnalysis& analysis,
                                   const partition::MethodPartitioning& plan) {
  Json partitions = Json::array(), undelegated_groups = Json::array(), blockers = Json::array(), tags = Json::array();
  for (const partition::Partition& entry : plan.partitions) {
    partitions.push_back({{"instructions", entry.instructions},
                          {"inputs", entry.inputs.size()},
                          {"outputs", entry.outputs.size()},
                          {"bytes_in", entry.input_bytes},
                          {"bytes_out", entry.output_bytes},
                          {"operations", entry.flop_count},
                          {"merged_calls", entry.merged_call_count}});
  }
  for (const partition::UndelegatedGroup& group : plan.undelegated_groups) {
    undelegated_groups.push_back({{"operator", group.name},
                                  {"reason", group.reason},
                                  {"instructions", group.instructions},
                                  {"operations", group.flop_count}});
  }
  for (const partition::BlockingOperator& blocker : plan.blocking_operators)
    blockers.push_back({{"operator", blocker.name}, {"partitions_saved", blocker.partitions_saved}});
  for (const partition::TagDecision& decision : plan.tags) {
    tags.push_back({{"tensor", analysis::describe_storage(analysis, decision.storage)},
                    {"state", decision.is_state},
                    {"bytes", analysis.dataflow.storages[decision.storage].bytes},
                    {"decision", partition::get_outcome_name(decision.outcome)},
                    {"reason", decision.reason},
                    {"partitions", decision.partitions},
                    {"extra_bytes", decision.extra_bytes}});
  }
  const auto delegated_fraction = plan.flop_counts.get_delegated_fraction();
  return {{"name", analysis.method->name},
          {"delegated_share", delegated_fraction ? Json(*delegated_fraction) : Json()},
          {"bytes_crossing", plan.boundary_bytes},
          {"peak_live", plan.peak_live_bytes},
          {"partitions", std::move(partitions)},
          {"unchanged_calls", plan.kept_call_count},
          {"left_out", std::move(undelegated_groups)},
          {"blockers", std::move(blockers)},
          {"tags", std::move(tags)}};
}

}  // namespace

Json serialize_replan(const plan::RecipeResult& result, Json trials) {
  Json json{{"methods", Json::array()},
            {"ram_before", result.ram_before},
            {"ram_after", result.tradeoff.ram_bytes},
            {"estimated_slowdown", result.tradeoff.estimated_slowdown},
            {"added_kernels", result.replan.added_kernels},
            {"matches", serialize_matches(result.matches)},
            {"trials", std::move(trials)},
            {"quantized_io", Json::array()},
            {"notes", result.notes}};
  for (const plan::QuantizedTensor& tensor : result.quantized_tensors) {
    json["quantized_io"].push_back({{"method", tensor.method},
                                    {tensor.is_input ? "input" : "output", tensor.index},
                                    {"dtype", get_dtype_name(tensor.dtype)},
                                    {"scale", tensor.scale},
                                    {"zero_point", tensor.zero_point},
                                    {"quant_min", tensor.quant_min},
                                    {"quant_max", tensor.quant_max}});
  }
  for (std::size_t method_index = 0; const plan::MethodReplan& method : result.replan.methods) {
    Json saved_bytes_by_stage = Json::object();
    for (const plan::MemorySaving& saving : plan::list_savings(method))
      saved_bytes_by_stage[std::string(saving.name)] = saving.bytes;
    Json arenas = Json::array();
    for (const Arena& arena : result.replan.program.methods[method_index++].arenas) {
      arenas.push_back({{"id", arenas.size() + 1},
                        {"bytes", arena.bytes},
                        {"packing", plan::format_packing_status(method.packing_statuses[arenas.size()])}});
    }
    json["methods"].push_back({{"name", method.name},
                               {"working_before", method.working_before},
                               {"working_after", method.working_after},
                               {"saved", saved_bytes_by_stage},
                               {"arenas", arenas},
                               {"instructions", method.origins.size()},
                               {"added_arithmetic", method.added_arithmetic},
                               {"notes", method.notes}});
  }
  return json;
}

Json serialize_unconfirmed_matches(const std::vector<plan::StateMatch>& matches) {
  return {{"matches", serialize_matches(matches)}};
}

Json serialize_packing(const plan::Packing& packing) {
  return {{"buffers", packing.offsets.size()},
          {"height", packing.height},
          {"bound", packing.lower_bound},
          {"verdict", plan::format_packing_status(packing.get_status())}};
}

Json serialize_partitioning(const analysis::Analysis& analysis, const partition::BackendProfile& profile,
                            const std::vector<partition::MethodPartitioning>& plans, Json trials) {
  Json json{{"profile", profile.name},
            {"checked", profile.checked_against.empty() ? Json() : Json(profile.checked_against)},
            {"payloads", profile.get_writer().format_name},
            {"methods", Json::array()},
            {"trials", std::move(trials)}};
  for (std::size_t i = 0; i < plans.size(); ++i)
    json["methods"].push_back(serialize_method_partitioning(analysis.methods[i], plans[i]));
  return json;
}

Json serialize_diff(const diff::Diff& diff) {
  const auto serialize_method_name = [](const std::string& name) { return name.empty() ? Json() : Json(name); };
  Json changes = Json::array(), metrics = Json::array();
  for (const diff::DiffChange& change : diff.changes) {
    changes.push_back({{"kind", diff::get_change_kind_name(change.kind)},
                       {"level", check::get_severity_name(change.severity)},
                       {"method", serialize_method_name(change.method)},
                       {"message", change.message}});
  }
  for (const diff::DiffMetric& metric : diff.metrics) {
    const auto serialize_metric_value = [&](double value) {
      // Counts are written as integers, up to 2^53, above which a double cannot represent every integer.
      return metric.unit == diff::DiffMetric::Unit::Fraction || value > 0x1p53 ? Json(value)
                                                                               : Json(std::llround(value));
    };
    metrics.push_back({{"method", serialize_method_name(metric.method)},
                       {"name", metric.name},
                       {"unit", diff::get_unit_name(metric.unit)},
                       {"before", serialize_metric_value(metric.before)},
                       {"after", serialize_metric_value(metric.after)}});
  }
  Json constants = Json::array();
  for (const diff::ChangedConstant& constant : diff.changed_constants) {
    constants.push_back({{"method", constant.method},
                         {"delegate_calls", constant.delegate_calls},
                         {"value", constant.value == kNoValue ? Json() : Json(to_index(constant.value))},
                         {"name", constant.name.empty() ? Json() : Json(constant.name)},
                         {"change", diff::get_property_name(constant.changed_property)},
                         {"before", constant.old_type},
                         {"after", constant.new_type},
                         {"bytes", constant.bytes}});
  }
  // "version" is the version of this JSON schema.
  return {{"version", 1},
          {"changes", std::move(changes)},
          {"measures", std::move(metrics)},
          {"changed_constants", std::move(constants)}};
}

Json serialize_written_report(const std::filesystem::path& path, std::string_view format_name, std::size_t size_bytes) {
  return {{"file", path.string()}, {"format", format_name}, {"bytes", size_bytes}};
}

}  // namespace ptescope::report
