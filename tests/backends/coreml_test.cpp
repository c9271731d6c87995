#include <random>

#include <protozero/pbf_writer.hpp>

#include "core/partition/partition.h"
#include "core/program/payload_summary.h"
#include "core/program/tensor_encoding.h"
#include "core/runtime/inputs.h"
#include "core/support/error.h"
#include "core/support/json.h"
#include "tests/backends/vendor_payloads.h"
#include "tests/runtime/runtime_helpers.h"

namespace ptescope::backends::coreml {
namespace {

using testing::ElementsAre, testing::HasSubstr;

std::shared_ptr<const analysis::Analysis> load_bundle(const std::string& name) {
  return load_and_analyze("core-ml/" + name + ".bpte");
}

const Delegate& get_delegate(const analysis::Analysis& analysis, std::string_view method_name = "forward") {
  return analysis.program->find_method(method_name)->delegates[DelegateId{0}];
}

std::vector<std::string> list_encoding_names(const Method& graph) {
  std::vector<std::string> names;
  for (const Value& value : graph.values) {
    if (const auto* tensor = std::get_if<Tensor>(&value); tensor && tensor->encoding)
      names.push_back(tensor->encoding->name);
  }
  return names;
}

/// Serializes and reads a program whose Core ML delegate has `payload`, and returns that delegate.
Delegate import_payload(const std::string& payload) {
  return vendor_testing::get_first_delegate(vendor_testing::PayloadProgram{"CoreMLBackend", payload}.load());
}

/// Returns a payload, which is a serialized file system, with `file_contents` at `path`. Its metadata.json declares the
/// input x and the output y. The payload ends with a JSON file index, in reversed byte order, in which a node of kind 0
/// is a file, and a node of kind 1 is a directory.
std::string build_container(const std::vector<std::string>& path, const std::string& file_contents) {
  const std::string metadata = R"({"inputNames": ["x"], "outputNames": ["y"]})";
  const auto make_file = [](std::size_t offset, std::size_t size) {
    return Json{{"kind", 0}, {"dataRegion", {{"offset", offset}, {"size", size}}}};
  };
  Json nodes{make_file(0, metadata.size()), make_file(metadata.size(), file_contents.size())};
  for (const std::string& name : path | std::views::reverse)
    nodes.push_back({{"kind", 1}, {"children", {{name, nodes.size() - 1}}}});
  nodes.back()["children"]["metadata.json"] = 0;
  const std::string file_index_json = Json{{"nodes", nodes}}.dump();
  return metadata + file_contents + std::string(file_index_json.rbegin(), file_index_json.rend());
}

/// Encodes a length-delimited Protocol Buffers field.
std::string encode_field(int field_number, const std::string& contents) {
  std::string bytes;
  protozero::pbf_writer(bytes).add_string(field_number, contents);
  return bytes;
}

std::string encode_field(int field_number, std::int64_t value) {
  std::string bytes;
  protozero::pbf_writer(bytes).add_int64(field_number, value);
  return bytes;
}

/// Encodes one entry of a Protocol Buffers map, whose field 1 is the key and whose field 2 is the value.
std::string encode_map_entry(int field_number, const std::string& key, const std::string& value) {
  return encode_field(field_number, encode_field(1, key) + encode_field(2, value));
}

/// Encodes a `NamedValueType`, as field `field_number`, for a float32 vector of unknown length.
std::string encode_variable(int field_number, const std::string& name) {
  // The fields of `TensorType` are the data type (11 is FLOAT32), the rank, and one unknown dimension.
  const std::string tensor = encode_field(1, 11) + encode_field(2, 1) + encode_field(3, encode_field(2, ""));
  return encode_map_entry(field_number, name, encode_field(1, tensor));
}

/// Encodes `result = operation_type(parameter = operand)` as field 3 (`operations`) of a MIL `Block`. The fields of
/// `Operation` are 1 (type), 2 (inputs), 3 (outputs) and 4 (nested blocks).
std::string encode_operation(const std::string& result, const std::string& operation_type, const std::string& parameter,
                             const std::string& operand, const std::string& nested_block = "") {
  return encode_field(3, encode_field(1, operation_type) +
                             encode_map_entry(2, parameter, encode_field(1, encode_field(1, operand))) +
                             encode_variable(3, result) + (nested_block.empty() ? "" : encode_field(4, nested_block)));
}

/// Returns the delegate of a model whose function `main` has the input x and the encoded operations `block`.
Delegate import_block(const std::string& block, int specification_version = 9) {
  // The fields of `Function` are 1 (inputs), 2 (the opset's name) and 3 (a block for each opset name).
  const std::string function = encode_variable(1, "x") + encode_field(2, "opset") + encode_map_entry(3, "opset", block);
  return import_payload(build_container(
      {"model.mlpackage", "Data", "com.apple.CoreML", "model.mlmodel"},
      // Field 1 of `Model` is the specification version, and field 502 is the ML program.
      encode_field(1, specification_version) + encode_field(502, encode_map_entry(2, "main", function))));
}

struct BundleCase {
  std::string name;
  double absolute_tolerance;
};
void PrintTo(const BundleCase& bundle, std::ostream* stream) { *stream << bundle.name; }

using CoreMlBundle = testing::TestWithParam<BundleCase>;

TEST_P(CoreMlBundle, MatchesEagerPyTorch) {
  const auto analysis = load_bundle(GetParam().name);
  const Program& program = *analysis->program;
  EXPECT_TRUE(analysis->flops.is_complete);
  EXPECT_NE(analysis->memory.get_accuracy(), analysis::Accuracy::Unknown);
  runtime::Runtime runtime(analysis);
  ASSERT_FALSE(program.bundled_test_cases.empty());
  for (const BundledTestCase& test_case : program.bundled_test_cases) {
    std::vector<HostValue> inputs, expected;
    std::ranges::transform(test_case.inputs, std::back_inserter(inputs), runtime::to_host_value);
    std::ranges::transform(test_case.expected_outputs, std::back_inserter(expected), runtime::to_host_value);
    runtime::expect_near(runtime.run(program.find_method(test_case.method) - program.methods.data(), inputs), expected,
                         {.relative = 1e-4, .absolute = GetParam().absolute_tolerance});
  }
}

// The larger tolerances are for float16 arithmetic, and for resnet, whose weights the exporter rounds to int8.
INSTANTIATE_TEST_SUITE_P(CoreMl, CoreMlBundle,
                         testing::ValuesIn(std::vector<BundleCase>{{"compressed-ios16", 1e-5},
                                                                   {"compressed-ios18", 1e-5},
                                                                   {"converted-forms", 1e-5},
                                                                   {"enumerated", 1e-5},
                                                                   {"llama", 1e-2},
                                                                   {"mobilenet-v2", 2e-3},
                                                                   {"mobilenet-v3", 1e-5},
                                                                   {"multifunction", 1e-5},
                                                                   {"palettized", 1e-5},
                                                                   {"resnet", 5e-2},
                                                                   {"vit", 5e-3},
                                                                   {"whisper", 1e-4},
                                                                   {"window", 2e-2}}));

TEST(CoreMl, FoldsEachCompressionChainIntoOneConstant) {
  EXPECT_THAT(list_encoding_names(*get_delegate(*load_bundle("compressed-ios16")).graph),
              ElementsAre("uint8 affine", "float16 cast", "6-bit palette", "float32 sparse"));
  const auto analysis = load_bundle("compressed-ios18");
  const Method& graph = *get_delegate(*analysis).graph;
  EXPECT_THAT(list_encoding_names(graph), ElementsAre("int4 blockwise", "6-bit palette", "4-bit palette",
                                                      "int8 blockwise sparse", "2-bit palette sparse"));
  EXPECT_EQ(graph.instructions.size(), 5);
}

TEST(CoreMl, StateIsADelegateOwnedKvCache) {
  const auto analysis = load_bundle("llama");
  const std::vector<analysis::StateBuffer>& state = analysis->methods[analysis->get_main_method_index()].state;
  ASSERT_EQ(state.size(), 4);
  EXPECT_EQ(state[0].name, "transformer_layers_0_attention_kv_cache_k_cache");
  EXPECT_EQ(describe_tensor(state[0].tensor), "float16[1, 2, 32, 8]");
  // One call changes 2 heads × 8 features × 2 bytes.
  EXPECT_EQ(state[0].bytes_changed, 2 * 8 * 2);
  ASSERT_TRUE(analysis->cache);
  EXPECT_EQ(analysis->cache->owner, analysis::StateOwner::Delegate);
  EXPECT_EQ(analysis->cache->context_length, 32);
  EXPECT_EQ(analysis->cache->layer_count, 2);
  EXPECT_EQ(analysis->cache->position_inputs[analysis->get_main_method_index()], 1);
}

TEST(CoreMl, MethodsShareTheWeightsOfAMultifunctionModel) {
  const auto analysis = load_bundle("multifunction");
  const Delegate &dynamic_delegate = get_delegate(*analysis), &fixed_delegate = get_delegate(*analysis, "fixed");
  ASSERT_EQ(dynamic_delegate.named_data_keys.size(), 1);
  EXPECT_EQ(dynamic_delegate.named_data_keys, fixed_delegate.named_data_keys);
  EXPECT_NE(dynamic_delegate.graph->instructions.size(), fixed_delegate.graph->instructions.size());
  const auto get_embedding_data = [](const Method& graph) {
    const auto is_embedding_table = [&](ValueId id) {
      return graph.get_tensor(id) && graph.get_tensor(id)->sizes == Shape{64, 16};
    };
    const auto ids = graph.values.get_ids();
    return graph.get_tensor(*std::ranges::find_if(ids, is_embedding_table))->data.data();
  };
  EXPECT_EQ(get_embedding_data(*dynamic_delegate.graph), get_embedding_data(*fixed_delegate.graph));
}

TEST(CoreMl, InfersBoundsFromRangedAndEnumeratedShapes) {
  const auto describe_last_output = [](const std::string& name) {
    const auto analysis = load_bundle(name);
    const Method& graph = *get_delegate(*analysis).graph;
    return describe_value(graph, graph.outputs.back());
  };
  EXPECT_EQ(describe_last_output("multifunction"), "float32[1, 8, 12]≤");
  EXPECT_EQ(describe_last_output("enumerated"), "float32[1, 4, 21]≤");
  EXPECT_EQ(get_delegate(*load_bundle("enumerated")).summary->properties.back().value, "[1, 2, 6, 5] or [1, 2, 9, 5]");
  const Delegate unbounded = import_block(encode_operation("y", "relu", "x", "x"));
  EXPECT_EQ(unbounded.graph->get_tensor(unbounded.graph->outputs[0])->dynamism, ShapeDynamism::Unbounded);
}

TEST(CoreMl, ASizeThatIsCastToBoolIsAtMostOne) {
  constexpr int kBoolCode = 1, kInt32Code = 23;
  const auto encode_vector_type = [](int dtype_code) {  // A `ValueType` with the shape [1].
    return encode_field(
        1, encode_field(1, dtype_code) + encode_field(2, 1) + encode_field(3, encode_field(1, encode_field(1, 1))));
  };
  const auto encode_cast = [&](const std::string& result, int dtype_code, const std::string& operand) {
    return encode_field(3, encode_field(1, "cast") +
                               encode_map_entry(2, "x", encode_field(1, encode_field(1, operand))) +
                               encode_map_entry(3, result, encode_vector_type(dtype_code)));
  };
  // A MIL `Value`: field 2 is its type, and field 3 is an immediate tensor that holds the one integer 5.
  const std::string five = encode_field(2, encode_vector_type(kInt32Code)) +
                           encode_field(3, encode_field(1, encode_field(2, encode_field(1, 5))));
  const Delegate delegate =
      import_block(encode_field(3, encode_field(1, "const") + encode_map_entry(5, "val", five) +
                                       encode_map_entry(3, "five", encode_vector_type(kInt32Code))) +
                   encode_cast("flag", kBoolCode, "five") + encode_cast("size", kInt32Code, "flag") +
                   encode_operation("y", "fill", "shape", "size"));
  ASSERT_TRUE(delegate.graph) << delegate.opaque_reason;
  EXPECT_EQ(describe_value(*delegate.graph, delegate.graph->outputs[0]), "float32[1]≤");
}

TEST(CoreMl, ReportsTheMinimumOs) {
  const auto get_versions = [](const std::string& name) {
    return get_delegate(*load_bundle(name)).summary->requirements.min_os_versions;
  };
  using testing::Pair;
  EXPECT_THAT(get_versions("mobilenet-v2"), testing::IsSupersetOf({Pair("iOS", "15"), Pair("macOS", "12")}));
  EXPECT_THAT(get_versions("llama"), testing::IsSupersetOf({Pair("iOS", "18"), Pair("macOS", "15")}));
}

TEST(CoreMl, AnUnknownOperationOrArgumentIsOneOpaqueInstruction) {
  const Delegate delegate =
      import_block(encode_operation("a", "new_operation", "x", "x") +
                   encode_operation("b", "relu", "new_parameter", "a") + encode_operation("y", "relu", "x", "b"));
  ASSERT_TRUE(delegate.graph) << delegate.opaque_reason;
  std::vector<bool> is_known;
  for (const Instruction& instruction : delegate.graph->instructions)
    is_known.push_back(delegate.graph->operators[instruction.get_kernel_call()->op].spec != nullptr);
  EXPECT_THAT(is_known, ElementsAre(false, false, true));
}

TEST(CoreMl, ControlFlowReadsTheVariablesThatItsBlocksCapture) {
  const Delegate delegate =
      import_block(encode_operation("a", "relu", "x", "x") +
                   encode_operation("y", "cond", "pred", "x",
                                    encode_operation("b", "relu", "x", "a") + encode_operation("c", "relu", "x", "b")));
  ASSERT_TRUE(delegate.graph) << delegate.opaque_reason;
  std::vector<std::string> names;
  for (const ValueId argument : delegate.graph->instructions.at(1).get_kernel_call()->args)
    names.push_back(delegate.graph->get_tensor(argument)->name);
  EXPECT_THAT(names, ElementsAre("a", "x"));
}

TEST(CoreMl, AnInvalidOrNewerPayloadStaysOpaqueWithTheReason) {
  std::string block = encode_operation("y", "relu", "x", "x");
  EXPECT_THAT(import_block(block, /*specification_version=*/11).opaque_reason, HasSubstr("specification version 11"));
  EXPECT_THAT(import_block(block + block).opaque_reason, HasSubstr("'y' is defined twice"));
  EXPECT_THAT(import_block(encode_operation("y", "relu", "x", "z")).opaque_reason, HasSubstr("'z' is not defined"));
  EXPECT_THAT(import_block(block.substr(0, 9)).opaque_reason, HasSubstr("corrupt or truncated"));
  for (int depth = 0; depth < 20; ++depth) block = encode_operation("y", "cond", "pred", "x", block);
  EXPECT_THAT(import_block(block).opaque_reason, HasSubstr("nested more than 16 levels"));
  EXPECT_THAT(import_payload("text").opaque_reason, HasSubstr("file index"));
  EXPECT_THAT(import_payload(R"(CMJR{"version": 2})").opaque_reason, HasSubstr("unknown version"));
  EXPECT_THAT(import_payload(R"(CMJR{"key": "absent"})").opaque_reason, HasSubstr("'absent' is missing"));
}

TEST(CoreMl, ACompiledModelHasASummaryButNoGraph) {
  const Delegate delegate = import_payload(
      build_container({"model.mlmodelc", "model.mil"},
                      "program(1.3)\n{\n  func main<ios18>(state<tensor<fp16, [2, 4]>> keys, tensor<fp32, [?]> x, "
                      "state<tensor<int8, [3]>> counts) {\n  } -> (y);\n}"));
  ASSERT_TRUE(delegate.summary) << delegate.opaque_reason;
  EXPECT_FALSE(delegate.graph);
  EXPECT_EQ(delegate.summary->input_count, 1);
  EXPECT_THAT(delegate.summary->target, HasSubstr("iOS 18"));
  EXPECT_THAT(delegate.summary->properties.back().value, HasSubstr("compiled_model"));
  std::vector<std::string> state;
  for (const Tensor& tensor : delegate.summary->state) state.push_back(tensor.name + ' ' + describe_tensor(tensor));
  EXPECT_THAT(state, ElementsAre("keys float16[2, 4]", "counts int8[3]"));
}

TEST(CoreMl, ACorruptedPayloadIsDecodedOrRejectedWithAnError) {
  std::mt19937 generator(1);
  int decoded_count = 0, rejected_count = 0;
  for (const char* name : {"compressed-ios16", "compressed-ios18", "window"}) {
    const std::string original(get_delegate(*load_bundle(name)).payload.as_string_view());
    for (int trial = 0; trial < 150; ++trial) {
      std::string payload = original;
      payload[generator() % payload.size()] ^= static_cast<char>(1 << generator() % 8);
      const Delegate delegate = import_payload(payload);
      ++(delegate.graph ? decoded_count : rejected_count);
      ASSERT_EQ(delegate.opaque_reason.empty(), delegate.graph != nullptr);
      if (!delegate.graph) continue;
      for (const Value& value : delegate.graph->values) {
        if (const auto* tensor = std::get_if<Tensor>(&value)) get_error_message([&] { decode_tensor(*tensor); });
      }
    }
  }
  EXPECT_GT(decoded_count, 0);
  EXPECT_GT(rejected_count, 0);
}

/// The fixture has one function as two methods: "portable" has no delegate, and "delegated" was partitioned by
/// ExecuTorch's Core ML partitioner.
TEST(CoreMlProfile, PredictsWhichFormsThePartitionerRejects) {
  const auto analysis = load_and_analyze("core-ml/partitioner-forms.pte");
  const auto get_method_index = [&](std::string_view name) {
    return analysis->program->find_method(name) - analysis->program->methods.data();
  };
  const analysis::MethodAnalysis& portable = analysis->methods[get_method_index("portable")];
  const analysis::MethodAnalysis& delegated = analysis->methods[get_method_index("delegated")];
  const partition::MethodPartitioning predicted =
      partition::partition_program(*analysis, {partition::find_profile("coreml")})[get_method_index("portable")];
  const auto find_writer_index = [](const analysis::MethodAnalysis& method, std::size_t output_index) {
    return method.dataflow.storages[method.dataflow.get_storage(method.method->outputs[output_index]).value()]
        .writers.at(0);
  };
  int rejected_count = 0;
  for (std::size_t index = 0; index < portable.method->outputs.size(); ++index) {
    const bool is_rejected = !delegated.method->instructions[find_writer_index(delegated, index)].get_delegate_call();
    const int writer_index = find_writer_index(portable, index);
    EXPECT_EQ(predicted.partition_indices[writer_index] == partition::MethodPartitioning::kOnCpu, is_rejected)
        << "output " << index << ", "
        << get_instruction_name(*portable.method, portable.method->instructions[writer_index]) << ", is "
        << predicted.describe_assignment(writer_index);
    rejected_count += is_rejected;
  }
  // The partitioner left the calls that compute 27 of the fixture's outputs undelegated.
  EXPECT_EQ(rejected_count, 27);
}

}  // namespace
}  // namespace ptescope::backends::coreml
