#include "core/backends/ethos_u/reader.h"

#include <cstdlib>

#include "core/backends/ethos_u/graph_builder.h"
#include "core/backends/payload_fields.h"
#include "core/format/data_store.h"
#include "core/format/flatbuffer_reader.h"
#include "core/support/text.h"

namespace ptescope::backends::ethos_u {
namespace {

constexpr std::uint64_t kMaxStateBytes = std::uint64_t{1} << 28;

/// Returns the value of the option `name` among Vela's flags in the compile specs, or an empty string.
std::string find_compiler_option(const format::PayloadSource& source, std::string_view name) {
  const std::string prefix = fmt::format("--{}=", name);
  const std::string flags = get_compile_spec_text(source, "compile_flags");
  const std::size_t position = flags.rfind(prefix);
  if (position == std::string::npos) return {};
  const std::size_t begin = position + prefix.size();
  return flags.substr(begin, flags.find(' ', begin) - begin);
}

/// Returns `size_bytes` zeros, whose pages the OS maps only when they are accessed.
Blob make_zero_blob(std::uint64_t size_bytes) {
  // NOLINTNEXTLINE(cppcoreguidelines-no-malloc): only calloc maps zero pages lazily.
  const std::shared_ptr<void> owner(std::calloc(size_bytes, 1), std::free);
  if (!owner) throw std::bad_alloc();
  return {owner, {static_cast<const std::byte*>(owner.get()), size_bytes}};
}

/// Converts an EthosUBackend payload to a graph and a summary.
class EthosUImporter {
 public:
  explicit EthosUImporter(const format::PayloadSource& source) : source_(source), blocks_(split_blocks(source.bytes)) {}

  format::PayloadContents import_payload() && {
    source_.read_limit.consume_bytes(blocks_.size());
    NpuMemory memory{.inputs = read_io_records(require_contents("inputs")),
                     .outputs = read_io_records(require_contents("outputs")),
                     .weights = resolve_contents("weight_data"),
                     .weight_source = get_data_source("weight_data"),
                     .scratch_bytes = read_scratch_size(),
                     .state = read_state()};
    source_.read_limit.consume_bytes(memory.inputs.size() + memory.outputs.size());
    PayloadSummary& summary = contents_.summary.emplace();
    const std::optional<Blob> driver_data = resolve_contents("cmd_data");
    if (driver_data) {
      // Consumes one byte of the read limit for each 4-byte command word.
      source_.read_limit.consume_bytes(driver_data->size() / 4);
      const DriverPayload driver_payload = read_driver_payload(*driver_data);
      memory.min_fast_scratch_bytes = driver_payload.fast_scratch_bytes;
      contents_.graph = build_graph(decode_commands(driver_payload, source_.read_limit), memory);
      summary.requirements.npu = driver_payload.npu.get_name();
      summary.properties.push_back({"Command format", std::string(driver_data->as_string_view().substr(0, 4))});
      summary.properties.push_back({"Command words", format_thousands(driver_payload.commands.size() / 4)});
    } else {
      contents_.graph = build_opaque_graph(memory);
      summary.requirements.npu = find_compiler_option(source_, "accelerator-config");
    }
    summary.target = summary.requirements.npu;
    add_compiler_option("System configuration", "system-config");
    add_compiler_option("Memory mode", "memory-mode");
    // The Dedicated_Sram modes use a fast scratch region. Its size, and so the workspace, is unknown without
    // `cmd_data`.
    if (driver_data || !find_compiler_option(source_, "memory-mode").starts_with("Dedicated")) add_workspace(memory);
    return std::move(contents_);
  }

 private:
  const Block& require_block(std::string_view name) const {
    return format::require_table(find_block(blocks_, name), fmt::format("the block {}", name));
  }

  /// Returns the contents of the block `name`, or nullopt if it references named data that is empty or missing. For a
  /// reference, records its key in `contents_`, and whether it is external. Throws an Error if there is no such block.
  std::optional<Blob> resolve_contents(std::string_view name) {
    const Block& block = require_block(name);
    if (!block.is_reference) return block.data;
    const std::string& key = contents_.named_data_keys.emplace_back(block.data.as_string_view());
    const NamedData* entry = source_.store.resolve_delegate_data(source_.method_name, key, /*size_bytes=*/0);
    if (!entry || entry->is_external) external_block_names_.push_back(name);
    return entry && !entry->data.empty() ? std::optional(entry->data) : std::nullopt;
  }

  /// Returns External if `resolve_contents` was called for the block `name` and found it outside the program file.
  DataSource get_data_source(std::string_view name) const {
    return std::ranges::contains(external_block_names_, name) ? DataSource::External : DataSource::Embedded;
  }

  Blob require_contents(std::string_view name) {
    std::optional<Blob> contents = resolve_contents(name);
    if (!contents) throw_error("the block {} references named data that is missing", name);
    return *std::move(contents);
  }

  std::uint64_t read_scratch_size() {
    // Up to ExecuTorch 0.6, the payload contains the zeroed scratch region instead of its size.
    if (find_block(blocks_, "scratch_data")) return require_contents("scratch_data").size();
    return require_contents("scratch_size").read<std::uint32_t>(0);
  }

  std::optional<Tensor> read_state() {
    if (!find_block(blocks_, "persistent_size")) return std::nullopt;
    const auto bytes = require_contents("persistent_size").read<std::uint32_t>(0);
    if (bytes == 0) return std::nullopt;
    if (bytes > kMaxStateBytes) throw_error("persistent_size is {}, above the limit of {}", bytes, kMaxStateBytes);
    Tensor state = Tensor::make_contiguous(DType::Int8, {bytes});
    state.data = find_block(blocks_, "persistent_init") ? require_contents("persistent_init") : make_zero_blob(bytes);
    state.source = get_data_source("persistent_init");
    if (state.data.size() != bytes)
      throw_error("persistent_init has {} bytes, but persistent_size is {}", state.data.size(), bytes);
    return state;
  }

  void add_compiler_option(std::string_view property_name, std::string_view option_name) {
    const std::string value = find_compiler_option(source_, option_name);
    if (!value.empty()) contents_.summary->properties.push_back({std::string(property_name), value});
  }

  void add_workspace(const NpuMemory& memory) {
    std::uint64_t workspace_bytes = 0;
    for (const Arena& arena : contents_.graph->arenas) {
      // ExecuTorch's runtime passes a single input or output to the NPU without a copy. If there are several, it may
      // copy them to a temporary region, which counts as workspace.
      const bool is_workspace = arena.name != get_region_name(Region::PersistentState) &&
                                (arena.name != get_region_name(Region::Inputs) || memory.inputs.size() > 1) &&
                                (arena.name != get_region_name(Region::Outputs) || memory.outputs.size() > 1);
      if (is_workspace) workspace_bytes += arena.bytes;
      if (arena.name == get_region_name(Region::FastScratch))
        contents_.summary->properties.push_back({"Fast scratch", format_count(arena.bytes, "byte")});
    }
    contents_.summary->workspace_bytes = workspace_bytes;
  }

  const format::PayloadSource& source_;
  std::vector<Block> blocks_;
  std::vector<std::string_view> external_block_names_;  ///< The resolved blocks that are not in the program file.
  format::PayloadContents contents_;
};

}  // namespace

format::PayloadContents read_payload(const format::PayloadSource& source) {
  return EthosUImporter(source).import_payload();
}

}  // namespace ptescope::backends::ethos_u
