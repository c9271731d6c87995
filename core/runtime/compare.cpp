#include "core/runtime/compare.h"

#include <cmath>

#include "core/ops/operator_def.h"
#include "core/program/constant_data.h"
#include "core/runtime/interpreter.h"
#include "core/support/overloaded.h"
#include "core/support/text.h"

namespace ptescope::runtime {
namespace {

bool is_close(double actual, double expected, const Tolerance& tolerance) {
  if (!std::isfinite(expected)) return actual == expected || (std::isnan(actual) && std::isnan(expected));
  return std::abs(actual - expected) <= tolerance.absolute + tolerance.relative * std::abs(expected);
}

std::optional<std::string> find_array_difference(Array actual, Array expected, const Tolerance& tolerance) {
  if (actual.dtype != expected.dtype || actual.sizes != expected.sizes) {
    return fmt::format("expected {}, got {}", describe_tensor(Tensor::make_contiguous(expected.dtype, expected.sizes)),
                       describe_tensor(Tensor::make_contiguous(actual.dtype, actual.sizes)));
  }
  actual.dtype = expected.dtype = runtime::get_component_dtype(actual.dtype);
  const std::uint64_t component_bytes = get_element_bytes(actual.dtype);
  const std::uint64_t component_count = actual.data.size() / component_bytes;
  std::uint64_t mismatch_count = 0;
  std::uint64_t first_mismatch_index = 0;
  for (std::uint64_t index = 0; index < component_count; ++index) {
    const bool is_match = is_floating_point(actual.dtype)
                              ? is_close(actual.get_element(index), expected.get_element(index), tolerance)
                              : std::memcmp(actual.data.data() + index * component_bytes,
                                            expected.data.data() + index * component_bytes, component_bytes) == 0;
    if (!is_match && mismatch_count++ == 0) first_mismatch_index = index;
  }
  if (mismatch_count == 0) return std::nullopt;
  return fmt::format("{} of {} differ; element {}: expected {:.7g}, got {:.7g}", format_thousands(mismatch_count),
                     format_count(component_count, "element"), first_mismatch_index,
                     expected.get_element(first_mismatch_index), actual.get_element(first_mismatch_index));
}

/// Returns the tensors that ExecuTorch logs in an ETDump: the results of a kernel call, or all delegate arguments.
std::vector<ValueId> get_logged_values(const analysis::MethodAnalysis& analysis, int instruction_index) {
  const DelegateCall* call = analysis.method->instructions[instruction_index].get_delegate_call();
  std::vector<ValueId> values = call ? call->args : get_instruction_outputs(analysis, instruction_index);
  std::erase_if(values, [&](ValueId id) { return !analysis.method->get_tensor(id); });
  return values;
}

}  // namespace

std::optional<std::string> find_value_difference(const HostValue& actual, const HostValue& expected,
                                                 const Tolerance& tolerance) {
  using Result = std::optional<std::string>;
  const auto format_mismatch = [](bool is_match, const auto& actual_value, const auto& expected_value) {
    return is_match ? Result() : fmt::format("expected {}, got {}", expected_value, actual_value);
  };
  return std::visit(Overloaded{[&](const Array& a, const Array& b) { return find_array_difference(a, b, tolerance); },
                               [&](double a, double b) { return format_mismatch(is_close(a, b, tolerance), a, b); },
                               [](std::monostate, std::monostate) { return Result(); },
                               [&]<class T>(const T& a, const T& b) { return format_mismatch(a == b, a, b); },
                               [](const auto&, const auto&) { return Result("the value types differ"); }},
                    actual, expected);
}

std::optional<Divergence> find_first_divergence(Runtime& runtime, const analysis::MethodAnalysis& method,
                                                std::span<const HostValue> inputs, const format::TracedRun& traced_run,
                                                const Blob& debug_buffer, const Tolerance& tolerance) {
  std::optional<Divergence> divergence;
  auto next_logged = traced_run.logged_tensors.begin();
  runtime.begin_call(traced_run.method_index, inputs);
  while (const auto instruction_index = runtime.get_next_instruction()) {
    runtime.step();
    const KernelCall* kernel_call = method.method->instructions[*instruction_index].get_kernel_call();
    const bool has_dummy_output =
        kernel_call && ops::get_def(*method.method, *kernel_call).has(ops::Trait::HasDummyOutput);
    for (const ValueId id : get_logged_values(method, *instruction_index)) {
      if (divergence || next_logged == traced_run.logged_tensors.end() ||
          next_logged->instruction_index != *instruction_index)
        break;
      Tensor reference = next_logged->tensor;
      if (!debug_buffer.has_range(next_logged->buffer_offset, reference.get_size_bytes()))
        throw_error("the debug buffer ({} bytes) is too short for this ETDump, which logs {} bytes at offset {}",
                    debug_buffer.size(), reference.get_size_bytes(), next_logged->buffer_offset);
      reference.source = DataSource::Embedded;
      reference.data = debug_buffer.slice(next_logged++->buffer_offset, reference.get_size_bytes());
      if (has_dummy_output) continue;
      if (auto description = find_value_difference(runtime.read_value(id), read_tensor_values(reference), tolerance))
        divergence = {*instruction_index, id, std::move(*description)};
    }
  }
  if (!divergence && next_logged != traced_run.logged_tensors.end())
    divergence = {next_logged->instruction_index, kNoValue,
                  "the traced run executed this instruction, but this run did not"};
  return divergence;
}

}  // namespace ptescope::runtime
