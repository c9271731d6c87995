#include "core/runtime/run_program.h"

#include <algorithm>
#include <chrono>

#include "core/support/text.h"

namespace ptescope::runtime {
namespace {

constexpr int kProfileIterations = 5;

/// Returns true if the first input, which for a decoder is the tokens, is an integer tensor of 64 or more elements.
bool has_long_prompt(const MethodCall& call) {
  const Array* tokens = call.inputs.empty() ? nullptr : std::get_if<Array>(&call.inputs[0]);
  return tokens && is_integer(tokens->dtype) && get_element_count(tokens->sizes) >= 64;
}

void require_runnable(const analysis::MethodAnalysis& analysis, const RunOptions& options) {
  const Method& method = *analysis.method;
  const std::optional<std::int64_t> stop_index = options.stop_instruction;
  if (stop_index && (*stop_index < 0 || *stop_index >= std::ssize(method.instructions)))
    throw_error("method {} has no instruction {}", method.name, *stop_index);
  std::vector<UnsupportedInstruction> unsupported = find_unsupported_instructions(analysis);
  std::erase_if(unsupported, [&](const UnsupportedInstruction& entry) {
    return options.supplied_outputs.contains(entry.instruction) || (stop_index && entry.instruction >= *stop_index);
  });
  if (unsupported.empty()) return;
  const std::string message = fmt::format(
      "{1} of method {2} cannot run; stop early with --until {0}, or provide the outputs with --supply {0}=FILE.npy",
      unsupported[0].instruction, format_count(unsupported.size(), "instruction"), method.name);
  throw UnsupportedInstructionsError(message, std::move(unsupported));
}

void validate_calls(const analysis::Analysis& analysis, std::span<const MethodCall> calls, const RunOptions& options) {
  if (options.stop_instruction && options.profile) throw_error("--profile and --until are mutually exclusive");
  if (calls.empty() && !options.supplied_outputs.empty()) throw_error("--supply requires at least one call");
  for (const MethodCall& call : calls) require_runnable(analysis.methods[call.method], options);
  for (std::size_t call_index = 0; call_index < calls.size(); ++call_index) {
    const int method_index = calls[call_index].method;
    if (call_index < options.traced_runs.size() && options.traced_runs[call_index].method_index != method_index)
      throw_error("run {} of the ETDump is not a call of method {}", call_index,
                  analysis.methods[method_index].method->name);
    if (method_index != calls[0].method && (options.stop_instruction || !options.supplied_outputs.empty()))
      throw_error("--until and --supply require all calls to use the same method");
  }
}

CallResult run_until_instruction(Runtime& runtime, const analysis::MethodAnalysis& analysis, const MethodCall& call,
                                 int stop_instruction) {
  runtime.begin_call(call.method, call.inputs);
  while (runtime.get_next_instruction() && runtime.get_next_instruction() != stop_instruction) runtime.step();
  if (!runtime.get_next_instruction()) return {analysis.method->name, runtime.get_outputs()};
  CallResult result{.method_name = analysis.method->name, .stopped_before = stop_instruction};
  for (const analysis::Access& access : analysis.dataflow.get_accesses(stop_instruction)) {
    if (access.is_read() && access.value != kNoValue) result.outputs.push_back(runtime.read_value(access.value));
  }
  return result;
}

CallResult run_against_etdump(Runtime& runtime, const analysis::MethodAnalysis& analysis, const MethodCall& call,
                              const format::TracedRun& traced_run, const RunOptions& options) {
  const Method& method = *analysis.method;
  const auto divergence =
      find_first_divergence(runtime, analysis, call.inputs, traced_run, options.debug_buffer, options.tolerance);
  CallResult result{method.name, runtime.get_outputs()};
  if (divergence) {
    result.first_difference = divergence->instruction;
    result.comparisons.push_back(
        {/*is_match=*/false,
         fmt::format("The first difference from the ETDump is at instruction {} ({}): {}.", divergence->instruction,
                     get_instruction_name(method, method.instructions[divergence->instruction]),
                     divergence->description)});
  } else {
    result.comparisons.push_back(
        {/*is_match=*/true,
         fmt::format("Matches the ETDump's {}.", format_count(traced_run.logged_tensors.size(), "logged tensor"))});
  }
  return result;
}

void compare_with_expected(CallResult& result, const std::vector<HostValue>& expected, const Tolerance& tolerance) {
  if (expected.size() != result.outputs.size())
    throw_error("a bundled case expects {}, got {}", format_count(expected.size(), "output"), result.outputs.size());
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const auto mismatch = find_value_difference(result.outputs[index], expected[index], tolerance);
    result.comparisons.push_back(
        {!mismatch, mismatch ? fmt::format("Output {} differs from the bundled expected output: {}.", index, *mismatch)
                             : fmt::format("Output {} matches the bundled expected output.", index)});
  }
}

CallResult run_method_call(Runtime& runtime, const analysis::MethodAnalysis& analysis, const MethodCall& call,
                           std::size_t call_index, const RunOptions& options) {
  if (options.stop_instruction)
    return run_until_instruction(runtime, analysis, call, static_cast<int>(*options.stop_instruction));
  CallResult result = call_index < options.traced_runs.size()
                          ? run_against_etdump(runtime, analysis, call, options.traced_runs[call_index], options)
                          : CallResult{analysis.method->name, runtime.run(call.method, call.inputs)};
  if (call.expected) compare_with_expected(result, *call.expected, options.tolerance);
  return result;
}

/// Times complete calls first, which also compiles their GPU kernels, and then times each dispatch.
std::vector<MethodProfile> profile_calls(Runtime& runtime, const analysis::Analysis& analysis,
                                         std::span<const MethodCall> calls) {
  std::map<int, double> min_seconds;
  for (int iteration = 0; iteration < kProfileIterations; ++iteration) {
    runtime.reset_state();
    for (const MethodCall& call : calls) {
      const auto start = std::chrono::steady_clock::now();
      runtime.run(call.method, call.inputs);
      const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      double& method_min_seconds = min_seconds.try_emplace(call.method, seconds).first->second;
      method_min_seconds = std::min(method_min_seconds, seconds);
    }
  }
  std::map<int, std::vector<KernelTiming>> timings;
  runtime.reset_state();
  for (const MethodCall& call : calls) runtime.run_profiled(call.method, call.inputs, timings[call.method]);
  std::vector<MethodProfile> profiles;
  profiles.reserve(timings.size());
  for (const auto& [method_index, method_timings] : timings) {
    const analysis::MethodAnalysis& method = analysis.methods[method_index];
    profiles.push_back({method.method->name, min_seconds[method_index], summarize_timings(method, method_timings)});
  }
  return profiles;
}

}  // namespace

bool CallResult::has_mismatch() const { return !std::ranges::all_of(comparisons, &Comparison::is_match); }

RunResult run_program(const std::shared_ptr<const analysis::Analysis>& analysis, std::span<const MethodCall> calls,
                      const RunOptions& options) {
  validate_calls(*analysis, calls, options);
  RuntimeOptions runtime_options = options.runtime;
  runtime_options.is_prefill_heavy = std::ranges::all_of(calls, has_long_prompt);
  Runtime runtime(analysis, runtime_options);
  for (const auto& [instruction_index, arrays] : options.supplied_outputs)
    runtime.override_outputs(calls[0].method, instruction_index, arrays);

  RunResult result{runtime.get_device_name()};
  for (const MethodCall& call : calls)
    result.calls.push_back(
        run_method_call(runtime, analysis->methods[call.method], call, result.calls.size(), options));
  if (options.profile) result.profiles = profile_calls(runtime, *analysis, calls);
  return result;
}

}  // namespace ptescope::runtime
