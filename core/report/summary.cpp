#include "core/report/summary.h"

#include "core/analysis/decoder_structure.h"
#include "core/analysis/describe.h"
#include "core/analysis/unexamined.h"
#include "core/analysis/weights.h"
#include "core/program/payload_summary.h"
#include "core/report/memory_summary.h"

namespace ptescope::report {
namespace {

template <class T>
Json serialize_optional(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json serialize_string_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <class Items, class Convert>
Json serialize_list(const Items& items, Convert convert) {
  Json list = Json::array();
  list.get_ref<Json::array_t&>().reserve(items.size());
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json serialize_value(const Method& method, ValueId id) {
  const Tensor* tensor = method.get_tensor(id);
  if (!tensor) return {{"type", "literal"}, {"value", describe_value(method, id)}};
  return {{"type", "tensor"},
          {"dtype", get_dtype_name(tensor->dtype)},
          {"shape", tensor->sizes},
          {"dim_order", tensor->dim_order},
          {"dynamic", tensor->dynamism != ShapeDynamism::Static},
          {"planned", tensor->placement.has_value()}};
}

Json serialize_state_buffer(const analysis::MethodAnalysis& analysis, const analysis::StateBuffer& buffer) {
  // A payload's own offsets are not addresses in the method's arenas.
  const auto placement = buffer.delegate ? std::nullopt : buffer.tensor.placement;
  Json json;
  json["name"] = serialize_string_or_null(buffer.name);
  json["owner"] = analysis::get_owner_name(buffer.owner);
  json["arena"] = placement ? Json(placement->arena) : Json();
  json["offset"] = placement ? Json(placement->offset) : Json();
  json["bytes"] = buffer.is_size_known() ? Json(buffer.tensor.get_size_bytes()) : Json();
  json["bytes_per_token"] = serialize_optional(buffer.bytes_per_token);
  json["written"] = buffer.is_written();
  json["dtype"] = get_dtype_name(buffer.tensor.dtype);
  json["shape"] = buffer.tensor.sizes;
  json["initial"] = analysis::get_initial_value_name(buffer.initial);
  json["readers"] = buffer.readers;
  json["writers"] = buffer.writers;
  if (const analysis::StateBuffer* payload_buffer = analysis.find_payload_buffer(buffer)) {
    json["payload_readers"] = payload_buffer->readers;
    json["payload_writers"] = payload_buffer->writers;
  }
  json["bytes_copied"] = buffer.bytes_copied;
  json["bytes_changed"] = serialize_optional(buffer.bytes_changed);
  return json;
}

/// Serializes a tensor that a `PayloadSummary` lists: a weight, or an input or output of a graph signature.
Json serialize_declared_tensor(const Tensor& tensor) {
  Json json{{"name", serialize_string_or_null(tensor.name)},
            {"dtype", get_dtype_name(tensor.dtype)},
            {"shape", tensor.sizes},
            {"bytes", tensor.get_size_bytes()}};
  if (tensor.quantization && tensor.quantization->scheme == Quantization::Scheme::PerTensor) {
    json["scale"] = tensor.quantization->scale;
    json["zero_point"] = tensor.quantization->zero_point;
  }
  return json;
}

Json serialize_device_requirements(const DeviceRequirements& requirements) {
  Json os_versions = Json::object();
  for (const auto& [name, version] : requirements.min_os_versions) os_versions[name] = version;
  return {{"chips", requirements.chips},
          {"npu", serialize_string_or_null(requirements.npu)},
          {"min_os_versions", std::move(os_versions)},
          {"gpu_architectures", requirements.gpu_architectures},
          {"min_gpu_architecture", serialize_optional(requirements.min_gpu_architecture)}};
}

/// Adds the members of `summary` to the `json` of a delegate call.
void add_payload_summary(const PayloadSummary& summary, Json& json) {
  json["target"] = serialize_string_or_null(summary.target);
  json["requirements"] = serialize_device_requirements(summary.requirements);
  json["properties"] = Json::object();
  for (const auto& [name, value] : summary.properties) json["properties"][name] = value;
  json["weight_bytes"] = serialize_optional(summary.weight_bytes);
  json["weights"] = serialize_list(summary.weights, serialize_declared_tensor);
  json["graphs"] = serialize_list(summary.signatures, [](const GraphSignature& signature) {
    return Json{{"name", signature.name},
                {"inputs", serialize_list(signature.inputs, serialize_declared_tensor)},
                {"outputs", serialize_list(signature.outputs, serialize_declared_tensor)}};
  });
}

Json serialize_delegate_boundary(const analysis::MethodAnalysis& analysis, const analysis::DelegateBoundary& boundary) {
  const Delegate& delegate = analysis.method->delegates[boundary.delegate];
  Json specs = Json::object();
  for (const CompileSpec& spec : delegate.compile_specs) specs[spec.key] = analysis::describe_compile_spec(spec);
  Json json{{"backend", delegate.backend},
            {"inputs", boundary.inputs.size()},
            {"outputs", boundary.outputs.size()},
            {"operators", delegate.graph ? Json(delegate.graph->instructions.size()) : Json()},
            {"instruction", boundary.instruction_index},
            {"split_inferred", boundary.is_io_split_inferred},
            {"bytes_in", boundary.input_bytes},
            {"bytes_out", boundary.output_bytes},
            {"payload_bytes", delegate.payload.size()},
            {"opaque_reason", serialize_string_or_null(delegate.opaque_reason)},
            {"workspace_bytes", serialize_optional(boundary.workspace_bytes)},
            {"compile_specs", std::move(specs)}};
  if (delegate.summary) add_payload_summary(*delegate.summary, json);
  return json;
}

/// Returns the value of an "operations" key. `scope` is an `Analysis` or a `MethodAnalysis`. A FLOP count of 0 becomes
/// null if it may be due to FLOPs that could not be counted: for "delegated", if `scope` has an opaque delegate, and
/// for "undelegated", if it has an unknown operator.
Json serialize_flop_counts(const auto& scope) {
  const analysis::FlopCounts& flops = scope.flops;
  return {{"delegated", flops.delegated == 0 && scope.has_opaque_delegate() ? Json() : Json(flops.delegated)},
          {"undelegated", flops.undelegated == 0 && scope.has_opaque_kernel() ? Json() : Json(flops.undelegated)},
          {"complete", flops.is_complete},
          {"delegated_share", serialize_optional(flops.get_delegated_fraction())}};
}

Json serialize_instructions(const analysis::MethodAnalysis& analysis) {
  const Method& method = *analysis.method;
  return serialize_list(method.instructions, [&](const Instruction& instruction) {
    const analysis::InstructionCost& cost = analysis.costs[&instruction - method.instructions.data()];
    const DebugOrigin* origin = instruction.origin.get();
    return Json{{"name", get_instruction_name(method, instruction)},
                {"call", analysis::describe_instruction(analysis, instruction)},
                {"operations", cost.is_flop_count_known ? Json(cost.flop_count) : Json()},
                {"bytes_read", cost.bytes_read},
                {"bytes_written", cost.bytes_written},
                {"seconds", serialize_optional(instruction.mean_seconds)},
                {"node", serialize_string_or_null(origin ? origin->node : "")},
                {"module", serialize_string_or_null(origin ? origin->module : "")},
                {"source", serialize_string_or_null(analysis::format_source_line(instruction))}};
  });
}

Json serialize_method(const analysis::MethodAnalysis& analysis) {
  const Method& method = *analysis.method;
  const auto serialize_method_value = [&](ValueId id) { return serialize_value(method, id); };
  Json json{{"name", method.name}, {"instructions", method.instructions.size()}};
  json["inputs"] = serialize_list(method.inputs, serialize_method_value);
  json["outputs"] = serialize_list(method.outputs, serialize_method_value);
  json["arenas"] = serialize_list(analysis.arenas, [&](const analysis::ArenaUsage& arena) {
    return Json{{"id", arena.id},
                {"bytes", arena.bytes},
                {"peak_live", arena.peak_live_bytes},
                {"peak_instruction", arena.peak_instruction},
                {"state_bytes", arena.state_bytes},
                {"device", analysis::describe_device(method.arenas[arena.id - 1].device)}};
  });
  json["pools_32_bit"] = serialize_microcontroller_pools({&analysis, 1});
  json["state"] = serialize_list(
      analysis.state, [&](const analysis::StateBuffer& buffer) { return serialize_state_buffer(analysis, buffer); });
  json["external_keys"] = analysis::collect_external_keys(method);
  json["delegate_calls"] = serialize_list(
      analysis.delegate_boundaries,
      [&](const analysis::DelegateBoundary& boundary) { return serialize_delegate_boundary(analysis, boundary); });
  json["operations"] = serialize_flop_counts(analysis);
  json["repeats"] = serialize_list(analysis.outline.repeated_blocks, [](const analysis::RepeatedBlock& block) {
    return Json{{"name", block.name},
                {"copies", block.instances.size()},
                {"first", block.get_instruction_range().first},
                {"last", block.get_instruction_range().last},
                {"parts", serialize_list(block.instance_sections.back(),
                                         [](const analysis::OutlineSection& part) { return part.name; })}};
  });
  return json;
}

Json serialize_kv_cache(const analysis::Analysis& analysis) {
  if (!analysis.cache) return nullptr;
  const analysis::KvCache& cache = *analysis.cache;
  Json buffers = serialize_list(cache.buffers, [&](const analysis::CacheBuffer& buffer) {
    Json json;
    json["method"] = analysis.methods[buffer.method_index].method->name;
    json["state"] = buffer.state_index;
    json["holds"] = analysis::get_content_name(buffer.content);
    json["layer"] = serialize_optional(buffer.layer_index);
    json["layout"] = analysis::get_layout_name(buffer.layout);
    json["shard"] = serialize_optional(buffer.shard_index);
    json["shape"] = buffer.shape;
    json["position_axis"] = serialize_optional(buffer.position_axis);
    return json;
  });
  return {{"layout", analysis::get_layout_name(cache.layout)},
          {"owner", analysis::get_owner_name(cache.owner)},
          {"bytes", cache.bytes == 0 ? Json() : Json(cache.bytes)},
          {"bytes_per_token", serialize_optional(cache.bytes_per_token)},
          {"context", serialize_optional(cache.context_length)},
          {"page_size", serialize_optional(cache.page_size)},
          {"pages", serialize_optional(cache.page_count)},
          {"shards", serialize_optional(cache.shard_count)},
          {"layers", serialize_optional(cache.layer_count)},
          {"quantised", cache.is_quantized},
          {"batch_sizes", cache.batch_sizes},
          {"evidence", cache.evidence},
          {"buffers", std::move(buffers)}};
}

Json serialize_decoder(const analysis::Analysis& analysis) {
  if (!analysis.decoder) return nullptr;
  const analysis::MethodLayers& method_layers = analysis.decoder->get_main_layers();
  const Json layers = serialize_list(method_layers.layers, [&](const analysis::DecoderLayer& layer) {
    Json state = Json::array();
    for (const auto& [kind, bytes] : layer.state_bytes)
      state.push_back({{"kind", analysis::get_layer_state_name(kind)}, {"bytes", bytes}});
    return Json{{"layer", &layer - method_layers.layers.data()},
                {"self_attention", layer.has_self_attention},
                {"layout", layer.cache_layout ? Json(analysis::get_layout_name(*layer.cache_layout)) : Json()},
                {"positions", serialize_optional(layer.position_count)},
                {"uses_cache_of", serialize_optional(layer.cache_source_layer)},
                {"cross_attention", layer.has_cross_attention},
                {"state", std::move(state)},
                {"reset_at_position_zero", layer.is_reset_at_position_zero},
                {"experts", layer.experts ? Json{{"count", layer.experts->count},
                                                 {"active", layer.experts->active_count},
                                                 {"bytes", layer.experts->bytes},
                                                 {"active_bytes", layer.experts->get_active_bytes()}}
                                          : Json()}};
  });
  return {{"method", analysis.methods[analysis.decoder->main_method_index].method->name},
          {"weight_bytes", method_layers.weight_bytes},
          {"active_weight_bytes", method_layers.get_active_weight_bytes()},
          {"layers", layers}};
}

Json serialize_manifest(const analysis::BuildManifest& manifest) {
  const auto serialize_kernel = [](const analysis::BuildManifest::Kernel& kernel) {
    return Json{
        {"name", kernel.name}, {"calls", kernel.call_count}, {"dtypes", serialize_list(kernel.dtypes, get_dtype_name)}};
  };
  return {{"kernels", serialize_list(manifest.kernels, serialize_kernel)},
          {"backends", manifest.backends},
          {"dtypes", serialize_list(manifest.dtypes, get_dtype_name)},
          {"selective_build", analysis::format_selective_build_list(manifest)}};
}

}  // namespace

Json serialize_summary(const analysis::Analysis& analysis, bool include_instructions) {
  const Program& program = *analysis.program;
  // An ordered JSON object copies its values when it grows, so all keys are created first and filled in later.
  Json json{{"file", {}},    {"memory", {}},  {"operations", serialize_flop_counts(analysis)},    {"cache", {}},
            {"decoder", {}}, {"methods", {}}, {"requires", serialize_manifest(analysis.manifest)}};
  json["file"]["bytes"] = program.file.bytes.size();
  json["file"]["parts"] = serialize_list(analysis.file_parts, [](const analysis::FilePart& part) {
    return Json{{"kind", analysis::get_file_part_name(part.kind)},
                {"bytes", part.bytes},
                {"owner", serialize_string_or_null(part.owner)},
                {"dtype", serialize_string_or_null(part.dtype)}};
  });
  json["file"]["data_files"] = serialize_list(program.data_files, [](const SourceFile& file) {
    return Json{{"name", file.path.filename().string()}, {"bytes", file.bytes.size()}};
  });
  json["file"]["bundled_cases"] = program.bundled_test_cases.size();
  json["file"]["not_understood"] = program.unknown_fields;
  const std::vector<analysis::UnexaminedPart> unexamined = analysis::find_unexamined_parts(program);
  json["file"]["newer_than_tool"] = analysis::is_newer_than_tool(unexamined);
  json["file"]["not_examined"] = serialize_list(unexamined, [](const analysis::UnexaminedPart& part) {
    return Json{{"kind", analysis::get_kind_name(part.kind)},
                {"method", serialize_string_or_null(part.method)},
                {"description", part.description},
                {"instructions", part.instructions}};
  });
  json["memory"] = serialize_memory(analysis);
  json["cache"] = serialize_kv_cache(analysis);
  json["decoder"] = serialize_decoder(analysis);
  json["methods"] = serialize_list(analysis.methods, [&](const analysis::MethodAnalysis& method) {
    Json entry = serialize_method(method);
    if (include_instructions) entry["listing"] = serialize_instructions(method);
    return entry;
  });
  return json;
}

}  // namespace ptescope::report
