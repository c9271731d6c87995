#include "core/analysis/describe.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <ranges>
#include <utility>

#include <fmt/format.h>

#include "core/support/overloaded.h"
#include "core/support/text.h"

namespace ptescope::analysis {
namespace {

const char* describe_cache_owner(StateOwner owner) {
  switch (owner) {
    case StateOwner::Method:
      return "owned by the method";
    case StateOwner::Shared:
      return "shared by the methods";
    case StateOwner::Caller:
      return "owned by the caller";
    case StateOwner::Delegate:
      return "owned by a delegate";
    case StateOwner::Runner:
      return "owned by the runner";
  }
  std::unreachable();
}

}  // namespace

std::string describe_operand(const MethodAnalysis& analysis, ValueId id) {
  const Method& method = *analysis.method;
  if (const auto* list = method.get_if<IntList>(id)) {
    const auto items = std::views::transform(list->items, std::bind_front(describe_operand, std::cref(analysis)));
    return fmt::format("[{}]", fmt::join(items, ", "));
  }
  if (method.get_tensor(id)) return fmt::format("%{} {}", to_index(id), describe_value(method, id));
  return analysis.dataflow.get_storage(id) ? fmt::format("%{}", to_index(id)) : describe_value(method, id);
}

std::string describe_instruction(const MethodAnalysis& analysis, const Instruction& instruction) {
  const Method& method = *analysis.method;
  const auto format_operand = [&](ValueId id) { return describe_operand(analysis, id); };
  std::vector<std::string> args;
  std::visit(
      Overloaded{
          [&](const KernelCall& call) {
            const OperatorSpec* spec = method.operators[call.op].spec;
            for (const ValueId arg : call.args) {
              args.push_back(spec ? fmt::format("{} = {}", spec->parameters[args.size()].name, format_operand(arg))
                                  : format_operand(arg));
            }
          },
          [&](const DelegateCall& call) { args.assign_range(std::views::transform(call.args, format_operand)); },
          [&](const MoveCall& call) {
            args = {"from = " + format_operand(call.from), "to = " + format_operand(call.to)};
          },
          [&](const JumpFalseCall& call) {
            args = {fmt::format("unless = %{}", to_index(call.condition)), fmt::format("to = #{}", call.target)};
          },
          [&](const FreeCall& call) { args = {format_operand(call.value)}; },
      },
      instruction.call);
  const KernelCall* call = instruction.get_kernel_call();
  const bool has_result = call && is_primitive(method.operators[call->op].get_kind());
  return fmt::format("{}({}){}", get_instruction_name(method, instruction), fmt::join(args, ", "),
                     has_result ? " → " + format_operand(call->result) : "");
}

std::string describe_kv_cache(const KvCache& cache) {
  std::vector<std::string> attributes;
  if (cache.bytes_per_token) {
    attributes.push_back(format_bytes(*cache.bytes_per_token) + " per token");
  } else {
    attributes.emplace_back(cache.layout == CacheLayout::Unknown ? "unknown layout"
                            : cache.layout == CacheLayout::Mixed ? "ring and direct"
                                                                 : get_layout_name(cache.layout));
  }
  if (cache.is_quantized) attributes.emplace_back("quantized");
  if (cache.bytes > 0) attributes.push_back((cache.bytes_per_token ? "up to " : "") + format_bytes(cache.bytes));
  attributes.emplace_back(describe_cache_owner(cache.owner));
  std::vector<std::string> dimensions;
  if (cache.layer_count) dimensions.push_back(format_count(*cache.layer_count, "layer"));
  if (cache.context_length) dimensions.push_back(format_count(*cache.context_length, "position"));
  if (cache.page_count && cache.page_size)
    dimensions.push_back(fmt::format("{} of {}", format_count(*cache.page_count, "page"), *cache.page_size));
  if (cache.shard_count) dimensions.push_back(format_count(*cache.shard_count, "shard"));
  if (!cache.batch_sizes.empty() && cache.batch_sizes.back() > 1) {
    dimensions.push_back(fmt::format("batches of {}", fmt::join(cache.batch_sizes, " and ")));
  }
  return fmt::format("{}{}{}", fmt::join(attributes, ", "), dimensions.empty() ? "" : "; ",
                     fmt::join(dimensions, ", "));
}

std::string describe_compile_spec(const CompileSpec& spec) {
  const std::string_view text = spec.value.as_string_view();
  if (text.size() <= 4096 && escape_control_characters(text) == text) return std::string(text);
  if (text.size() > 8) return format_bytes(text.size());
  std::uint64_t value = 0;
  std::memcpy(&value, text.data(), text.size());
  return std::to_string(value);
}

std::string describe_flop_count(double flop_count, bool is_complete) {
  if (is_complete) return format_si_number(flop_count);
  return flop_count > 0 ? "at least " + format_si_number(flop_count) : "unknown";
}

std::string describe_memory_size(const MemoryItem& item) {
  if (item.accuracy != Accuracy::Unknown) return format_bytes(item.bytes);
  return item.bytes > 0 ? "at least " + format_bytes(item.bytes) : "unknown";
}

std::string describe_arena(const Method& method, std::uint32_t arena_id) {
  const bool has_name = arena_id >= 1 && arena_id <= method.arenas.size() && !method.arenas[arena_id - 1].name.empty();
  return has_name ? method.arenas[arena_id - 1].name : fmt::format("arena {}", arena_id);
}

std::string describe_device(Device device) {
  // Device type 0 is the CPU, and 1 is CUDA.
  if (device.type == 0) return "cpu";
  return fmt::format("{}:{}", device.type == 1 ? "cuda" : fmt::format("device type {}", device.type), device.index);
}

std::string describe_outline(const Outline& outline) {
  std::map<int, std::string> labels_by_start;
  for (const OutlineSection& section : outline.sections) labels_by_start[section.instructions.first] = section.name;
  for (const RepeatedBlock& block : outline.repeated_blocks) {
    std::vector<std::string> section_names;
    for (const OutlineSection& section : block.instance_sections.back()) section_names.push_back(section.name);
    labels_by_start[block.get_instruction_range().first] =
        fmt::format("{} × {}{}", block.name, block.instances.size(),
                    section_names.empty() ? "" : fmt::format(" ({})", fmt::join(section_names, ", ")));
  }
  std::vector<std::string> labels;
  labels.reserve(labels_by_start.size());
  for (const auto& [first_instruction_index, label] : labels_by_start) labels.push_back(label);
  return labels.size() <= 5 ? fmt::format("{}", fmt::join(labels, ", ")) : format_truncated_list(labels, 4);
}

std::string describe_storage(const MethodAnalysis& analysis, StorageId storage) {
  const Storage& described_storage = analysis.dataflow.storages[storage];
  const Method& method = *analysis.method;
  const Tensor* tensor = method.get_tensor(described_storage.get_defining_value());
  const std::string label = !tensor ? "scratch" : tensor->name.empty() ? describe_tensor(*tensor) : tensor->name;
  if (described_storage.kind == StorageKind::State) return "state " + label;
  if (described_storage.kind == StorageKind::Input) return "input " + label;
  if (described_storage.kind == StorageKind::Constant) return "constant " + label;
  if (described_storage.writers.empty()) return "unused " + label;
  const int writer_index = described_storage.writers.front();
  return fmt::format("{}{} from {} #{}", described_storage.is_output ? "output " : "", label,
                     get_instruction_name(method, method.instructions[writer_index]), writer_index);
}

std::string describe_values(const Method& method, const std::vector<ValueId>& values) {
  std::vector<std::pair<std::string, int>> equal_value_runs;
  for (const ValueId id : values) {
    std::string text = describe_value(method, id);
    if (const Tensor* tensor = method.get_tensor(id); tensor && !tensor->is_contiguous()) {
      text += fmt::format(" in order {}", fmt::join(tensor->dim_order, ""));
    }
    if (equal_value_runs.empty() || equal_value_runs.back().first != text)
      equal_value_runs.emplace_back(std::move(text), 0);
    ++equal_value_runs.back().second;
  }
  std::vector<std::string> texts;
  texts.reserve(equal_value_runs.size());
  for (const auto& [text, count] : equal_value_runs)
    texts.push_back(count == 1 ? text : fmt::format("{} × {}", count, text));
  if (texts.empty()) return "none";
  return texts.size() <= 6 ? fmt::format("{}", fmt::join(texts, ", ")) : format_truncated_list(texts, 5);
}

std::string format_truncated_list(const std::vector<std::string>& items, std::size_t max_item_count) {
  if (items.size() <= 1) return items.empty() ? "" : items.front();
  const std::size_t listed_count = std::min(max_item_count, items.size() - 1);
  return fmt::format(
      "{} and {}", fmt::join(std::span(items).first(listed_count), ", "),
      listed_count + 1 == items.size() ? items.back() : format_thousands(items.size() - listed_count) + " more");
}

std::string_view get_initial_value_name(InitialValue initial) {
  switch (initial) {
    case InitialValue::None:
      return "none";
    case InitialValue::Saved:
      return "saved";
    case InitialValue::External:
      return "external";
    case InitialValue::Caller:
      return "caller";
    case InitialValue::Zeros:
      return "zeros";
  }
  std::unreachable();
}

std::string_view get_storage_role_name(const Storage& storage) {
  switch (storage.kind) {
    case StorageKind::Activation:
      return storage.is_output ? "output" : "activation";
    case StorageKind::Input:
      return "input";
    case StorageKind::State:
      return "state";
    case StorageKind::Constant:
      return "constant";
    case StorageKind::Scratch:
      return "scratch";
    case StorageKind::Scalar:
      return "scalar";
    case StorageKind::Unused:
      break;
  }
  return "unused";
}

const SourceFrame* find_model_frame(const Instruction& instruction) {
  if (!instruction.origin) return nullptr;
  const std::vector<SourceFrame>& frames = instruction.origin->frames;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    std::string path = '/' + frame->file;
    std::ranges::replace(path, '\\', '/');
    // A name in angle brackets is generated code. The last three directories are those of a source build.
    const bool is_library = frame->file.starts_with('<') ||
                            std::ranges::any_of(std::array{"-packages/torch/", "-packages/torchao/", "/torch/nn/",
                                                           "/torch/_", "/torch/fx/"},
                                                [&](const char* directory) { return path.contains(directory); });
    if (!is_library) return &*frame;
  }
  return nullptr;
}

std::string format_source_line(const Instruction& instruction) {
  if (!instruction.origin || instruction.origin->frames.empty()) return {};
  const SourceFrame* model_frame = find_model_frame(instruction);
  const SourceFrame& frame = model_frame ? *model_frame : instruction.origin->frames.back();
  return fmt::format("{}:{}", frame.file.substr(frame.file.find_last_of("/\\") + 1), frame.line);
}

std::vector<StateGroup> group_state_buffers(const MethodAnalysis& analysis) {
  std::vector<StateGroup> groups;
  std::map<std::tuple<StateOwner, InitialValue, DType, Shape, std::uint32_t, bool, bool>, std::size_t> group_indices;
  for (const StateBuffer& buffer : analysis.state) {
    const Tensor& tensor = buffer.tensor;
    const auto [entry, is_new] = group_indices.try_emplace(
        {buffer.owner, buffer.initial, tensor.dtype, tensor.sizes, tensor.placement.value_or(Placement{}).arena,
         buffer.is_written(), buffer.readers.empty()},
        groups.size());
    if (is_new) groups.push_back({&buffer});
    ++groups[entry->second].buffer_count;
  }
  return groups;
}

std::string describe_state_group(const StateGroup& group) {
  const StateBuffer& buffer = *group.first_buffer;
  return (group.buffer_count > 1 ? format_thousands(group.buffer_count) + " × "
          : buffer.name.empty()  ? ""
                                 : buffer.name + ' ') +
         describe_tensor(buffer.tensor);
}

std::string describe_state_size(const StateBuffer& buffer, std::uint64_t buffer_count) {
  std::string total_size = format_bytes(buffer_count * buffer.tensor.get_size_bytes());
  if (!buffer.bytes_per_token) return total_size;
  return fmt::format("{}{} per token", buffer.is_size_known() ? total_size + " at " : "",
                     format_bytes(buffer_count * *buffer.bytes_per_token));
}

std::string describe_buffer_location(const StateBuffer& buffer) {
  if (buffer.owner == StateOwner::Runner) return "runner-owned";
  if (buffer.is_shared_by_name()) return "shared by the methods";
  if (buffer.owner == StateOwner::Caller) return "caller-owned";
  if (buffer.owner == StateOwner::Delegate) return "inside a delegate";
  if (!buffer.tensor.placement)
    return buffer.initial == InitialValue::None ? "in host-supplied memory" : "allocated by the runtime";
  return fmt::format("{} in arena {}", buffer.owner == StateOwner::Shared ? "shared" : "private",
                     buffer.tensor.placement->arena);
}

std::string describe_buffer_access(const StateBuffer& buffer) {
  if (buffer.is_written()) return buffer.readers.empty() ? "write-only" : "read and written";
  return buffer.readers.empty() ? "unused" : "read-only";
}

void WeightedCounter::add(const std::string& name, std::uint64_t weight) {
  Total& total = totals_[name];
  total = {total.count + 1, total.weight + weight};
}

std::string WeightedCounter::format_summary(std::size_t max_item_count) const {
  std::multimap<std::uint64_t, std::string, std::greater<>> labels_by_weight;
  for (const auto& [name, total] : totals_)
    labels_by_weight.emplace(total.weight, total.count == 1 ? name : format_thousands(total.count) + " × " + name);
  return format_truncated_list({std::from_range, std::views::values(labels_by_weight)}, max_item_count);
}

std::uint64_t get_total_arena_bytes(const Method& method) {
  std::uint64_t bytes = 0;
  for (const Arena& arena : method.arenas) bytes += arena.bytes;
  return bytes;
}

std::uint64_t get_total_file_size(const Program& program) {
  std::uint64_t bytes = program.file.bytes.size();
  for (const SourceFile& data_file : program.data_files) bytes += data_file.bytes.size();
  return bytes;
}

std::uint64_t get_boundary_bytes(const MethodAnalysis& analysis) {
  std::uint64_t bytes = 0;
  for (const DelegateBoundary& boundary : analysis.delegate_boundaries)
    bytes += boundary.input_bytes + boundary.output_bytes;
  return bytes;
}

}  // namespace ptescope::analysis
