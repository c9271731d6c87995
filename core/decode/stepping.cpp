#include "core/decode/stepping.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/decode/arrays.h"
#include "core/decode/state_mirror.h"
#include "core/ops/operator_def.h"
#include "core/support/error.h"

namespace ptescope::decode {
namespace {

std::string format_site_name(const Method& method, int instruction_index) {
  return fmt::format("instruction {} ({})", instruction_index,
                     get_instruction_name(method, method.instructions[instruction_index]));
}

/// Returns the current contents of a float tensor or Double; empty for any other value type.
std::vector<float> read_float_value(runtime::Runtime& runtime, const Method& method, ValueId value) {
  const Tensor* tensor = method.get_tensor(value);
  if (!method.get_if<double>(value) && !(tensor && is_floating_point(tensor->dtype))) return {};
  const HostValue current_value = runtime.read_value(value);
  if (const auto* scalar = std::get_if<double>(&current_value)) return {static_cast<float>(*scalar)};
  return tensor ? read_floats(std::get<Array>(current_value)) : std::vector<float>();
}

std::int64_t count_infinities(std::span<const float> values) {
  return std::ranges::count_if(values, [](float value) { return std::isinf(value); });
}

}  // namespace

Breakpoint make_instruction_breakpoint(const analysis::Analysis& analysis, CallSite site) {
  const Method& method = *analysis.methods[site.method].method;
  return {fmt::format("{} of {}", format_site_name(method, site.instruction), method.name), {site}};
}

Breakpoint make_write_breakpoint(const analysis::Analysis& analysis, int method_index, analysis::StorageId storage) {
  const analysis::Storage& target_storage = analysis.methods[method_index].dataflow.storages[storage];
  Breakpoint breakpoint{fmt::format("a write to value {} of {}", to_index(target_storage.get_defining_value()),
                                    analysis.methods[method_index].method->name)};
  for (const analysis::Access& access : target_storage.accesses) {
    if (access.is_write()) breakpoint.sites.insert({method_index, access.instruction_index});
  }
  return breakpoint;
}

std::vector<Breakpoint> make_state_breakpoints(const analysis::Analysis& analysis) {
  std::map<int, Breakpoint> breakpoints_by_id;
  for (int method_index = 0; method_index < std::ssize(analysis.methods); ++method_index) {
    const std::vector<analysis::StateBuffer>& state_buffers = analysis.methods[method_index].state;
    for (int state_index = 0; state_index < std::ssize(state_buffers); ++state_index) {
      for (const int writer_index : state_buffers[state_index].writers) {
        Breakpoint& breakpoint = breakpoints_by_id[state_buffers[state_index].id];
        if (breakpoint.name.empty())
          breakpoint.name = "a write to " + format_state_name(analysis, {method_index, state_index});
        breakpoint.sites.insert({method_index, writer_index});
      }
    }
  }
  std::vector<Breakpoint> breakpoints;
  for (auto& [id, breakpoint] : breakpoints_by_id) breakpoints.push_back(std::move(breakpoint));
  return breakpoints;
}

bool BreakpointSet::may_stop_in(int method_index) const {
  return break_on_non_finite || std::ranges::any_of(entries, [&](const Breakpoint& breakpoint) {
           return std::ranges::contains(breakpoint.sites, method_index, &CallSite::method);
         });
}

CallStepper::CallStepper(runtime::Runtime& runtime, const analysis::Analysis& analysis, int method_index,
                         std::span<const HostValue> inputs)
    : runtime_(runtime), method_analysis_(analysis.methods[method_index]), method_index_(method_index) {
  for (const analysis::RepeatedBlock& block : method_analysis_.outline.repeated_blocks) {
    layer_ends_.insert(block.get_instruction_range().first - 1);
    for (const analysis::Interval& iteration : block.instances) layer_ends_.insert(iteration.last);
  }
  runtime.begin_call(method_index, inputs);
}

void CallStepper::step() {
  trace_.push_back(*runtime_.get_next_instruction());
  runtime_.step();
}

bool CallStepper::is_step_boundary(StepGranularity granularity, int instruction_index) const {
  return granularity == StepGranularity::Instruction ||
         (granularity == StepGranularity::Layer && layer_ends_.contains(instruction_index));
}

std::optional<std::string> CallStepper::advance(StepGranularity granularity, const BreakpointSet& breakpoints,
                                                const std::stop_token& stop) {
  while (!has_ended() && !stop.stop_requested()) {
    step();
    const int instruction_index = trace_.back();
    if (auto message = breakpoints.break_on_non_finite ? find_non_finite(instruction_index) : std::nullopt)
      return message;
    for (const Breakpoint& breakpoint : breakpoints.entries) {
      if (breakpoint.sites.contains({method_index_, instruction_index})) return "Stopped after " + breakpoint.name;
    }
    if (is_step_boundary(granularity, instruction_index)) break;
  }
  return std::nullopt;
}

void CallStepper::run_until(std::size_t instruction_count) {
  while (!has_ended() && trace_.size() < instruction_count) step();
}

std::vector<HostValue> CallStepper::run_to_probe(const Probe& probe) {
  while (!has_ended() && runtime_.get_next_instruction() != probe.site.instruction) step();
  if (has_ended()) throw_error("instruction {} did not run in this call", probe.site.instruction);
  std::vector<HostValue> values(probe.values.size());
  const auto read_probed_values = [&](const std::function<HostValue(ValueId)>& read_value) {
    for (std::size_t index = 0; index < values.size(); ++index) {
      if (probe.values[index] != kNoValue) values[index] = read_value(probe.values[index]);
    }
  };
  trace_.push_back(probe.site.instruction);
  runtime_.step([&](int inner_instruction_index, const std::function<HostValue(ValueId)>& read_value) {
    if (inner_instruction_index == probe.inner_instruction) read_probed_values(read_value);
  });
  if (!probe.inner_instruction) read_probed_values([&](ValueId value) { return runtime_.read_value(value); });
  return values;
}

std::size_t CallStepper::get_instruction_count_at_previous_step(StepGranularity granularity) const {
  std::size_t instruction_count = trace_.empty() ? 0 : trace_.size() - 1;
  while (instruction_count > 0 && !is_step_boundary(granularity, trace_[instruction_count - 1])) --instruction_count;
  return instruction_count;
}

bool CallStepper::has_infinite_input(int instruction_index) const {
  const Method& method = *method_analysis_.method;
  const KernelCall* call = method.instructions[instruction_index].get_kernel_call();
  if (!call) return true;  // A delegate may contain an attention mask.
  const auto is_write_only = [&](ValueId value) {
    return std::ranges::any_of(
        method_analysis_.dataflow.get_accesses(instruction_index),
        [&](const analysis::Access& access) { return access.value == value && !access.is_read(); });
  };
  for (const ValueId argument : call->args) {
    for (const ValueId value : method.get_list_items(argument)) {
      if (!is_write_only(value) && count_infinities(read_float_value(runtime_, method, value)) > 0) return true;
    }
  }
  return false;
}

std::optional<std::string> CallStepper::find_non_finite(int instruction_index) {
  const Method& method = *method_analysis_.method;
  const KernelCall* kernel_call = method.instructions[instruction_index].get_kernel_call();
  if (kernel_call && ops::get_def(method, *kernel_call).has(ops::Trait::ReturnsUninitialized)) return {};
  for (const analysis::Access& access : method_analysis_.dataflow.get_accesses(instruction_index)) {
    // An unused result may be a dummy output that contains uninitialized arena memory.
    const analysis::Storage& storage = method_analysis_.dataflow.storages[access.storage];
    if (!access.is_write() ||
        (storage.accesses.size() == 1 && !storage.is_output && storage.kind != analysis::StorageKind::State))
      continue;
    const std::vector<float> values = read_float_value(runtime_, method, access.value);
    const std::int64_t nan_count = std::ranges::count_if(values, [](float value) { return std::isnan(value); });
    const std::int64_t infinity_count = count_infinities(values);
    const bool is_first_nan = nan_count > 0 && !std::exchange(has_seen_nan_, true);
    const bool is_first_infinity = !is_first_nan && infinity_count > 0 && !has_seen_infinity_ && !has_seen_nan_ &&
                                   (std::ranges::contains(values, INFINITY) || !has_infinite_input(instruction_index));
    has_seen_infinity_ |= is_first_infinity;
    if (is_first_nan || is_first_infinity) {
      return fmt::format("First {}: {} wrote {} of {} elements", is_first_nan ? "NaN" : "infinity",
                         format_site_name(method, instruction_index), is_first_nan ? nan_count : infinity_count,
                         values.size());
    }
  }
  return std::nullopt;
}

}  // namespace ptescope::decode
