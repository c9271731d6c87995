#include "tests/ops/execution.h"

#include "core/backends/xnnpack/node_types.h"
#include "core/backends/xnnpack/serializer.h"
#include "core/runtime/compare.h"
#include "core/support/error.h"
#include "core/support/overloaded.h"
#include "tests/ops/variants.h"
#include "tests/support/method_builder.h"

namespace ptescope::ops {
namespace {

/// Adds `tensor` to the method in `builder`. For an input, also appends its value to `invocation.inputs`.
ValueId add_test_tensor(MethodBuilder& builder, const TestTensor& tensor, Invocation& invocation) {
  const auto& [dtype, sizes, data] = tensor.value;
  if (tensor.role == TestTensor::Role::Constant)
    return builder.add_constant(sizes, std::vector(std::from_range, data.as_bytes()), dtype);
  const Shape& declared_sizes = tensor.bounds ? *tensor.bounds : sizes;
  if (tensor.aliased_tensor_index) {
    Placement placement = *builder.method.get_tensor(invocation.tensor_ids[*tensor.aliased_tensor_index])->placement;
    placement.offset += tensor.alias_offset;
    return builder.add_tensor_at(placement, declared_sizes, dtype);
  }
  const ValueId id = builder.add_tensor(declared_sizes, dtype);
  if (tensor.role == TestTensor::Role::Input) {
    builder.method.inputs.push_back(id);
    invocation.inputs.emplace_back(tensor.is_channels_last ? get_channels_last_bytes(tensor.value) : tensor.value);
  }
  return tensor.bounds ? builder.make_dynamic(id) : id;
}

ValueId add_test_argument(MethodBuilder& builder, const TestArgument& argument, std::span<const ValueId> tensor_ids) {
  return std::visit(Overloaded{[&](const Value& literal) { return builder.add_value(literal); },
                               [&](const Shape& integers) { return builder.add_int_list(integers); },
                               [&](const TensorArgument& tensor) { return tensor_ids[tensor.index]; },
                               [&](const TensorListArgument& list) {
                                 TensorList tensors{{}, list.has_optional_items};
                                 for (const auto& index : list.indices)
                                   tensors.items.push_back(index ? tensor_ids[*index] : kNoValue);
                                 return builder.add_value(std::move(tensors));
                               }},
                    argument);
}

/// Replaces the instructions of `method` with one XNNPACK delegate call. May add entries to `program.named_data`.
void replace_with_xnnpack_call(Method& method, Program& program) {
  for (Instruction& instruction : method.instructions) {
    // The exporter sets this flag too, so that the result has rank 4.
    auto& call = std::get<KernelCall>(instruction.call);
    if (method.operators[call.op].name == "xnnpack::global_avg_pool2d")
      call.backend_flags = backends::xnnpack::kKeepDimsFlag;
  }
  const DelegateId delegate = method.delegates.add(
      {.backend = "XnnpackBackend", .payload = backends::xnnpack::serialize_graph(method, program.named_data)});
  std::vector<ValueId> arguments = method.inputs;
  arguments.append_range(method.outputs);
  method.instructions = {{DelegateCall{delegate, std::move(arguments)}}};
  method.operators = {};
}

Array to_array(const HostValue& value) {
  const auto make_scalar_array = [](DType dtype, auto element) {
    return Array{dtype, {}, Blob::from_vector(std::vector{element})};
  };
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return make_scalar_array(DType::Int64, *integer);
  if (const auto* number = std::get_if<double>(&value)) return make_scalar_array(DType::Float64, *number);
  if (const auto* flag = std::get_if<bool>(&value)) return make_scalar_array(DType::Bool, std::uint8_t{*flag});
  return std::get<Array>(value);
}

std::vector<CallResult> run_on_stock(std::span<const Invocation> invocations) {
  const Program program = build_stock_program(invocations);
  std::vector<StockCall> calls;
  for (const auto [method, invocation] : std::views::zip(program.methods, invocations))
    calls.push_back({method.name, invocation.inputs});
  return StockRuntime::run_isolated_calls(program, calls);
}

std::vector<CallResult> run_on_vulkan(std::span<const Invocation> invocations) {
  runtime::Runtime vulkan_runtime(analyze_program(build_program(invocations)),
                                  {.sharing = runtime::ArenaSharing::Separate, .poison_arenas = true});
  std::vector<CallResult> results;
  for (const Invocation& invocation : invocations) {
    try {
      std::vector<Array> outputs;
      // Each invocation has its own method, so `results.size()` is the index of this invocation's method.
      for (const HostValue& output : vulkan_runtime.run(results.size(), invocation.inputs))
        outputs.push_back(to_array(output));
      results.emplace_back(std::move(outputs));
    } catch (const Error& error) {
      results.emplace_back(std::unexpected(error.what()));
    }
  }
  return results;
}

}  // namespace

Invocation build_invocation(const TestGraph& graph) {
  Invocation invocation;
  MethodBuilder builder;
  std::vector<ValueId> contiguous_ids;
  for (const TestTensor& tensor : graph.tensors) {
    ValueId id = contiguous_ids.emplace_back(add_test_tensor(builder, tensor, invocation));
    if (tensor.is_channels_last) {
      id = builder.add_view(id, tensor.value.sizes);
      std::get<Tensor>(builder.method.values[id]).dim_order = {0, 2, 3, 1};
    }
    invocation.tensor_ids.push_back(id);
  }
  ValueId result = kNoValue;
  for (const TestCall& call : graph.calls) {
    std::vector<ValueId> arguments;
    for (const TestArgument& argument : call.arguments)
      arguments.push_back(add_test_argument(builder, argument, invocation.tensor_ids));
    result = builder.add_call(call.def->name, std::move(arguments));
    if (call.def->kind == OperatorKind::View) std::get<Tensor>(builder.method.values[result]).placement.reset();
  }
  for (const int index : graph.outputs) builder.method.outputs.push_back(contiguous_ids[index]);
  // A scalar operator has no output tensor, so the method returns the result of the last call.
  if (graph.outputs.empty()) builder.method.outputs = {result};
  invocation.method = std::move(builder.method);
  return invocation;
}

Program build_program(std::span<const Invocation> invocations) {
  Program program;
  for (const Invocation& invocation : invocations) {
    const std::string name = fmt::format("m{}", program.methods.size());
    program.methods.emplace_back(invocation.method).name = name;
    program.named_data.insert_range(invocation.named_data);
  }
  return program;
}

Program build_stock_program(std::span<const Invocation> invocations) {
  Program program = build_program(invocations);
  for (Method& method : program.methods) {
    const KernelCall* call = method.instructions[0].get_kernel_call();
    if (call && method.operators[call->op].name.starts_with("xnnpack::")) replace_with_xnnpack_call(method, program);
  }
  return program;
}

void Batch::add(Executor executor, const std::string& description, Invocation invocation, Callback callback) {
  Queue& queue = queues_[executor];
  queue.descriptions.push_back(
      fmt::format("{} ({} runtime)", description, executor == Executor::Stock ? "stock" : "Vulkan"));
  queue.invocations.push_back(std::move(invocation));
  queue.callbacks.push_back(std::move(callback));
}

void Batch::add_successful(Executor executor, const std::string& description, Invocation invocation,
                           std::function<void(const std::vector<Array>&)> callback) {
  add(executor, description, std::move(invocation), [callback = std::move(callback)](const CallResult& result) {
    ASSERT_TRUE(result) << "The call failed: " << result.error();
    callback(*result);
  });
}

void Batch::add_comparison(Executor executor, const std::string& description, Invocation invocation,
                           std::vector<Array> expected) {
  add_successful(executor, description, std::move(invocation),
                 [expected = std::move(expected)](const auto& actual) { expect_outputs_close(actual, expected); });
}

void Batch::run() {
  while (!queues_.empty()) {
    const auto entry = queues_.extract(queues_.begin());
    const auto& [descriptions, invocations, callbacks] = entry.mapped();
    const std::vector<CallResult> results =
        entry.key() == Executor::Stock ? run_on_stock(invocations) : run_on_vulkan(invocations);
    ASSERT_EQ(results.size(), invocations.size());
    for (const auto [description, callback, result] : std::views::zip(descriptions, callbacks, results)) {
      SCOPED_TRACE(description);
      callback(result);
    }
  }
}

void expect_outputs_close(const std::vector<Array>& actual, const std::vector<Array>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t index = 0; index < actual.size(); ++index) {
    const bool is_half = expected[index].dtype == DType::Float16 || expected[index].dtype == DType::BFloat16;
    const runtime::Tolerance tolerance{.relative = is_half ? 1e-2 : 1e-4, .absolute = 1e-5};
    if (const auto difference = runtime::find_value_difference(actual[index], expected[index], tolerance))
      ADD_FAILURE() << "Output " << index << ": " << *difference;
  }
}

void expect_outputs_identical(const std::vector<Array>& actual, const std::vector<Array>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t index = 0; index < actual.size(); ++index) {
    EXPECT_EQ(actual[index].sizes, expected[index].sizes) << "output " << index;
    EXPECT_TRUE(actual[index].data.as_string_view() == expected[index].data.as_string_view())
        << "The bytes of output " << index << " differ.";
  }
}

INSTANTIATE_TEST_SUITE_P(Operators, EveryCase, testing::ValuesIn(list_case_files()),
                         [](const auto& info) { return info.param; });

}  // namespace ptescope::ops
