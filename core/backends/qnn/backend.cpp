#include "core/backends/backend.h"

#include <algorithm>
#include <charconv>

#include "core/backends/qnn/compile_options.h"
#include "core/backends/qnn/context_binary.h"
#include "core/format/flatbuffer_reader.h"
#include "core/support/text.h"

namespace ptescope::backends::qnn {
namespace {

/// Sets `summary.target` to the chips in `options`. Also sets `summary.requirements.chips`, unless a chip has no known
/// name.
void set_chips(const CompileOptions& options, PayloadSummary& summary) {
  std::vector<std::string> names;
  bool are_names_known = true;
  for (const int soc_model : options.soc_models) {
    const std::string_view name = get_chip_name(soc_model);
    are_names_known &= !name.empty();
    names.push_back(name.empty() ? fmt::format("SoC model {}", soc_model) : std::string(name));
  }
  summary.target = fmt::format("{}", fmt::join(names, ", "));
  if (are_names_known) summary.requirements.chips = std::move(names);
}

/// Returns the N of a name that starts with "input_N", by which ExecuTorch's QNN backend orders inputs. Returns 0 for
/// other names.
int parse_input_index(const Tensor& input) {
  constexpr std::string_view kPrefix = "input_";
  int input_index = 0;
  if (input.name.starts_with(kPrefix))
    std::from_chars(input.name.data() + kPrefix.size(), input.name.data() + input.name.size(), input_index);
  return input_index;
}

/// Sets the signatures of `summary`, and moves the graph that ExecuTorch's QNN backend executes to the front: the one
/// named `method_name`, or else the only one. If there is such a graph, also sets `state` to its inputs whose names
/// contain "mutbuf_", which the backend owns, and `input_count` to the number of its other inputs.
void set_signatures(std::vector<GraphSignature> graphs, const std::string& method_name, PayloadSummary& summary) {
  summary.signatures = std::move(graphs);
  for (GraphSignature& signature : summary.signatures)
    std::ranges::stable_sort(signature.inputs, {}, parse_input_index);
  const auto graph = std::ranges::find(summary.signatures, method_name, &GraphSignature::name);
  if (graph != summary.signatures.end()) {
    std::rotate(summary.signatures.begin(), graph, graph + 1);
  } else if (summary.signatures.size() != 1) {
    return;
  }
  const std::vector<Tensor>& inputs = summary.signatures.front().inputs;
  std::ranges::copy_if(inputs, std::back_inserter(summary.state),
                       [](const Tensor& tensor) { return tensor.name.contains("mutbuf_"); });
  summary.input_count = static_cast<int>(inputs.size() - summary.state.size());
}

/// Adds the metadata of the context binary `binary` to `summary`, and overwrites the chip and architecture in `options`
/// with those that it states. The layout of the metadata is undocumented, so a read error is reported as a property of
/// `summary` and is not thrown.
void add_context_metadata(const Blob& binary, const format::PayloadSource& source, CompileOptions& options,
                          PayloadSummary& summary) {
  try {
    ContextMetadata metadata = read_context_metadata(binary, source.read_limit);
    if (metadata.soc_model != 0) options.soc_models = {metadata.soc_model};
    if (metadata.htp_architecture != 0) options.htp_architecture = metadata.htp_architecture;
    summary.properties.push_back({"SDK build", metadata.sdk_build});
    summary.properties.push_back({"Code and weights", format_bytes(metadata.compiled_bytes)});
    set_signatures(std::move(metadata.graphs), source.method_name, summary);
  } catch (const Error& error) {
    summary.properties.push_back({"Context metadata", fmt::format("not read, since {}", error.what())});
  }
}

format::PayloadContents read_payload(const format::PayloadSource& source) {
  // ExecuTorch may precede the binary with a header that starts with `kWrapperMagic`. A DLC, Qualcomm's Deep Learning
  // Container, is a ZIP archive.
  constexpr std::string_view kWrapperMagic = "\xCD\xAB\x78\x56", kZipMagic = "PK\x03\x04";
  constexpr std::uint64_t kBinarySizeOffset = 12, kBinaryOffset = 256;
  CompileOptions options = read_compile_options(source);
  PayloadSummary summary;
  const bool is_wrapped = format::has_magic(source.bytes, 0, kWrapperMagic);
  const Blob binary = is_wrapped
                          ? source.bytes.slice(kBinaryOffset, source.bytes.read<std::uint64_t>(kBinarySizeOffset))
                          : source.bytes;
  const bool is_dlc = options.is_multi_chip || format::has_magic(binary, 0, kZipMagic);
  if (is_dlc) {
    summary.properties.push_back({"Container", options.is_multi_chip ? "DLC, with a context binary for each chip"
                                                                     : "DLC, compiled on the device"});
  } else if (is_wrapped || !options.soc_models.empty()) {
    add_context_metadata(binary, source, options, summary);
  } else {
    throw_error("the payload is neither a context binary nor a DLC");
  }
  set_chips(options, summary);
  // A DLC that is compiled on the device does not require a particular chip.
  if (is_dlc && !options.is_multi_chip) summary.requirements = {};
  if (options.htp_architecture != 0)
    summary.properties.insert(summary.properties.begin(),
                              {"Architecture", fmt::format("V{}", options.htp_architecture)});
  summary.properties.append_range(options.properties);
  return {.summary = std::move(summary)};
}

}  // namespace

extern const Backend kBackend{.id = "QnnBackend", .read_payload = read_payload};

}  // namespace ptescope::backends::qnn
