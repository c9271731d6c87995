// The field numbers are those of Model.proto and FeatureTypes.proto in coremltools.

#include "core/backends/coreml/reader.h"

#include <charconv>
#include <cmath>

#include "core/backends/coreml/graph_importer.h"
#include "core/backends/coreml/shape_bounds.h"
#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::coreml {
namespace {

constexpr std::string_view kCompiledProgramPath = "model.mlmodelc/model.mil";
/// Each method that shares a model scans the whole model file for its function. `ReadLimit` is charged one byte for
/// every `kSkippedBytesPerReadByte` bytes of that file.
constexpr std::uint64_t kSkippedBytesPerReadByte = 16;

/// The earliest version of each operating system that loads `specification_version` of the Core ML specification.
struct OsRelease {
  int specification_version;
  int ios;  ///< Also the version of tvOS.
  int macos;
  int watchos;
  int visionos;
};
constexpr OsRelease kOsReleases[] = {
    {6, 15, 12, 8, 1}, {7, 16, 13, 9, 1}, {8, 17, 14, 10, 1}, {9, 18, 15, 11, 2}, {10, 26, 26, 26, 26},
};

/// Sets the target and the minimum OS versions of `summary` from the `OsRelease` whose member `key` equals `value`.
/// Throws if there is none; `description` names `key` in that error.
void set_os_requirements(PayloadSummary& summary, int OsRelease::* key, std::int64_t value,
                         std::string_view description) {
  const auto* release = std::ranges::find(kOsReleases, value, key);
  if (release == std::ranges::end(kOsReleases))
    throw_error("the Core ML model has {} {}, which this version of ptescope does not support", description, value);
  summary.target = fmt::format("iOS {}, macOS {} or later", release->ios, release->macos);
  summary.requirements.min_os_versions = {{"iOS", std::to_string(release->ios)},
                                          {"macOS", std::to_string(release->macos)},
                                          {"tvOS", std::to_string(release->ios)},
                                          {"watchOS", std::to_string(release->watchos)},
                                          {"visionOS", std::to_string(release->visionos)}};
}

/// Returns the range of sizes of each axis that the message `ArrayFeatureType` allows, and lists its enumerated shapes
/// in `description`.
std::vector<ops::ValueRange> read_size_ranges(const ProtobufMessage& array, std::string& description) {
  constexpr std::size_t kMaxDescriptionLength = 200;
  std::vector<ops::ValueRange> ranges;
  for (const ProtobufMessage& range : array.get_field(/*shapeRange*/ 31).get_repeated_field(/*sizeRanges*/ 1)) {
    const std::int64_t min = range.get_integer(/*lowerBound*/ 1), max = range.get_integer(/*upperBound*/ 2);
    if (min < 0 || (max >= 0 && max < min)) throw_error("an input has the invalid size range [{}, {}]", min, max);
    // A negative upper bound means that there is none.
    ranges.push_back({double(min), max < 0 ? HUGE_VAL : double(max)});
  }
  for (const ProtobufMessage& shape : array.get_field(/*enumeratedShapes*/ 21).get_repeated_field(/*shapes*/ 1)) {
    const Shape sizes = format::make_validated_tensor(DType::Float32, shape.get_integers(/*shape*/ 1)).sizes;
    if (ranges.size() < sizes.size()) ranges.resize(sizes.size(), {HUGE_VAL, 0});
    for (std::size_t axis = 0; axis < sizes.size(); ++axis)
      ranges[axis] = {std::min<double>(ranges[axis].min, sizes[axis]), std::max<double>(ranges[axis].max, sizes[axis])};
    description += fmt::format("{}[{}]", description.empty() ? "" : " or ", fmt::join(sizes, ", "));
  }
  if (description.size() > kMaxDescriptionLength) description = description.substr(0, kMaxDescriptionLength) + "…";
  return ranges;
}

/// Reads the input shapes of `function_name` from the message `ModelDescription`, and lists enumerated ones in
/// `summary`.
InputRanges read_input_ranges(const ProtobufMessage& model_description, std::string_view function_name,
                              PayloadSummary& summary) {
  std::vector<ProtobufMessage> inputs = model_description.get_repeated_field(/*input*/ 1);
  for (const ProtobufMessage& function : model_description.get_repeated_field(/*functions*/ 20)) {
    if (function.get_string(/*name*/ 1) == function_name) inputs = function.get_repeated_field(/*input*/ 2);
  }
  InputRanges input_ranges;
  for (const ProtobufMessage& input : inputs) {
    std::string description;
    auto ranges = read_size_ranges(input.get_field(/*type*/ 3).get_field(/*multiArrayType*/ 5), description);
    const std::string_view name = input.get_string(/*name*/ 1);
    input_ranges[name] = std::move(ranges);
    if (!description.empty()) summary.properties.push_back({fmt::format("Shapes of {}", name), std::move(description)});
  }
  return input_ranges;
}

/// Returns an empty blob if the model has no weight file.
Blob find_weight_file(const Container& container, const std::string& model_directory) {
  const auto it = container.files.find(model_directory + "/weights/weight.bin");
  return it == container.files.end() ? Blob() : it->second;
}

Method read_model_package(const Container& container, format::ReadLimit& read_limit, PayloadSummary& summary) {
  const std::string directory = "model.mlpackage/Data/com.apple.CoreML";
  const Blob& model_file = container.get_file(directory + "/model.mlmodel");
  const Blob weight_file = find_weight_file(container, directory);
  read_limit.consume_bytes(model_file.size() / kSkippedBytesPerReadByte);
  const ProtobufMessage model{model_file.as_string_view()};
  const auto program = model.find_field(/*mlProgram*/ 502);
  if (!program) throw_error("the Core ML model is not an ML program");
  set_os_requirements(summary, &OsRelease::specification_version, model.get_integer(/*specificationVersion*/ 1),
                      "specification version");
  const auto function = program->find_map_value(/*functions*/ 2, container.function_name);
  if (!function) throw_error("the Core ML model has no function '{}'", container.function_name);
  const ProtobufMessage description = model.get_field(/*description*/ 2);
  read_limit.consume_bytes(function->bytes.size() + description.bytes.size());

  const ProtobufMessage metadata = description.get_field(/*metadata*/ 100);
  if (const auto version = metadata.find_map_value(/*userDefined*/ 100, "com.github.apple.coremltools.version"))
    summary.properties.push_back({"Core ML Tools", std::string(version->bytes)});
  Method graph =
      import_function(parse_mil_function(*function, model_file, weight_file), container, weight_file, read_limit);
  infer_shape_bounds(graph, read_input_ranges(description, container.function_name, summary));
  return graph;
}

/// Removes the text up to and including the next `delimiter` from `text`, and returns the part before `delimiter`.
std::string_view consume_until(std::string_view& text, std::string_view delimiter) {
  const std::size_t length = text.find(delimiter);
  if (length == std::string_view::npos) throw_error("model.mil has an unknown syntax: expected '{}'", delimiter);
  return std::exchange(text, text.substr(length + delimiter.size())).substr(0, length);
}

std::int64_t parse_mil_integer(std::string_view text) {
  std::int64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc())
    throw_error("model.mil has an unknown syntax: expected an integer");
  return value;
}

/// Reads the signature in the text of a compiled model: `func main<ios18>(state<tensor<fp16, [1, 4]>> cache, ...)`.
void read_compiled_model(const Container& container, format::ReadLimit& read_limit, PayloadSummary& summary) {
  constexpr std::string_view kStatePrefix = "state<tensor<";
  std::string_view text = container.get_file(kCompiledProgramPath).as_string_view();
  read_limit.consume_bytes(text.size() / kSkippedBytesPerReadByte);
  consume_until(text, fmt::format("func {}<ios", container.function_name));
  set_os_requirements(summary, &OsRelease::ios, parse_mil_integer(consume_until(text, ">(")), "the opset of iOS");
  std::string_view parameters = consume_until(text, ")");
  read_limit.consume_bytes(parameters.size());
  while (parameters.contains(kStatePrefix)) {
    consume_until(parameters, kStatePrefix);
    const auto dtype = find_mil_dtype(consume_until(parameters, ", ["));
    if (!dtype) throw_error("a state in model.mil has an unknown dtype");
    Shape sizes;
    for (const auto size : std::views::split(consume_until(parameters, "]>> "), std::string_view(", ")))
      sizes.push_back(parse_mil_integer(std::string_view(size)));
    summary.state.push_back(format::make_validated_tensor(*dtype, std::move(sizes)));
    summary.state.back().name = parameters.substr(0, parameters.find(','));
  }
  summary.input_count = std::ssize(container.input_names);
  summary.weight_bytes = find_weight_file(container, "model.mlmodelc").size();
  summary.properties.push_back({"Operators", "not read, because model_type is compiled_model"});
}

}  // namespace

format::PayloadContents read_payload(const format::PayloadSource& source) {
  format::PayloadContents contents;
  const Container container = read_container(source, contents);
  PayloadSummary& summary = contents.summary.emplace();
  if (!contents.named_data_keys.empty())
    summary.properties.push_back({"Function of a shared model", container.function_name});
  if (container.files.contains(kCompiledProgramPath)) {
    read_compiled_model(container, source.read_limit, summary);
  } else {
    contents.graph = read_model_package(container, source.read_limit, summary);
  }
  return contents;
}

}  // namespace ptescope::backends::coreml
