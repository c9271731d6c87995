#include "core/runtime/runtime.h"

#include <list>
#include <thread>

#include "core/analysis/describe.h"
#include "core/analysis/runner_cache.h"
#include "core/runtime/execution.h"
#include "core/support/text.h"

namespace ptescope::runtime {

using runtime::Execution;

namespace {

/// Decides whether the driver's worker threads are worth waking for this program. A decoder that processes one token
/// per call is not classified by its FLOP count, because that count is for its longest prompt.
runtime::Workload classify_workload(const analysis::Analysis& analysis, const RuntimeOptions& options) {
  constexpr std::uint64_t kMaxLightWorkloadBytes = 128 << 20;
  constexpr double kMaxLightWorkloadFlops = 1e9;
  const auto has_few_flops = [](const analysis::MethodAnalysis& method) {
    return method.flops.delegated + method.flops.undelegated < kMaxLightWorkloadFlops;
  };
  const bool is_token_decoding = analysis.cache && !options.is_prefill_heavy;
  // Decoding one token takes hundreds of short dispatches. With at most two cores, waking a worker thread for each
  // dispatch costs more than it saves.
  if (is_token_decoding && std::thread::hardware_concurrency() <= 2) return runtime::Workload::Light;
  const bool is_light = analysis::get_total_file_size(*analysis.program) < kMaxLightWorkloadBytes &&
                        (is_token_decoding || std::ranges::all_of(analysis.methods, has_few_flops));
  return is_light ? runtime::Workload::Light : runtime::Workload::Heavy;
}

}  // namespace

struct Runtime::Impl {
  /// The limit on the replayable calls kept per method. A decoder needs one for prefill and one for decode; the rest
  /// serve callers that alternate between input shapes.
  static constexpr std::size_t kMaxRecordedCalls = 8;

  struct LoadedMethod {
    std::vector<UnsupportedInstruction> unsupported_instructions;
    runtime::Interpreter::OutputOverrides output_overrides = {};
    std::list<Execution> recorded_calls = {};  ///< Most recently used first.
  };

  Impl(std::shared_ptr<const analysis::Analysis> program_analysis, const RuntimeOptions& options)
      : analysis(analysis::allocate_runner_cache(std::move(program_analysis))),
        executor(options, classify_workload(*analysis, options)),
        program_memory(*analysis, options.sharing) {
    if (options.poison_arenas) add_zero_initial_values();
    for (const analysis::MethodAnalysis& method : analysis->methods)
      methods.push_back({find_unsupported_instructions(method)});
    load_initial_values();
  }

  /// Adds zeros to `initial_values` for the state that a backend clears when it allocates it, so that `poison_arenas`
  /// does not leave NaN in that state.
  void add_zero_initial_values() {
    for (int method_index = 0; method_index < std::ssize(analysis->methods); ++method_index) {
      for (const analysis::StateBuffer& buffer : analysis->methods[method_index].state) {
        if (buffer.initial == analysis::InitialValue::Zeros && buffer.is_size_known())
          program_memory.initial_values.emplace_back(
              program_memory.get_state_address(method_index, buffer),
              Blob::from_vector(std::vector<std::byte>(buffer.tensor.get_size_bytes())));
      }
    }
  }

  void load_initial_values() {
    for (const auto& [address, data] : program_memory.initial_values)
      executor.get_gpu().write(executor.get_buffer(address, data.size()), data.as_bytes());
  }

  LoadedMethod& get_loaded_method(int method_index) {
    if (method_index < 0 || method_index >= std::ssize(methods))
      throw_error("method index {} is out of range (the program has {} methods)", method_index, methods.size());
    return methods[method_index];
  }

  void require_runnable(int method_index) {
    std::vector<std::string> reasons;
    for (const auto& [instruction_index, reason] : get_loaded_method(method_index).unsupported_instructions) {
      if (!methods[method_index].output_overrides.contains(instruction_index))
        reasons.push_back(fmt::format("instruction {} ({})", instruction_index, reason));
    }
    if (reasons.empty()) return;
    const std::size_t shown_count = std::min<std::size_t>(reasons.size(), 3);
    throw_error("method {} cannot run {}{}", analysis->methods[method_index].method->name,
                fmt::join(std::span(reasons).first(shown_count), ", "),
                reasons.size() > shown_count
                    ? fmt::format(" and {} more", format_thousands(reasons.size() - shown_count))
                    : "");
  }

  std::vector<HostValue> run(int method_index, std::span<const HostValue> inputs, const std::stop_token& stop,
                             std::vector<KernelTiming>* times) {
    stepped_call.reset();
    require_runnable(method_index);
    std::list<Execution>& recorded_calls = methods[method_index].recorded_calls;
    const auto timings = times ? std::make_shared<std::vector<Execution::Timing>>() : nullptr;
    auto call = recorded_calls.begin();
    for (; call != recorded_calls.end(); ++call) {
      call->set_timing_output(timings.get());
      if (call->try_replay(inputs, stop)) break;
    }
    if (call == recorded_calls.end()) {
      std::list<Execution> new_calls;
      Execution& execution = new_calls.emplace_back(executor, *program_memory.methods[method_index], inputs,
                                                    methods[method_index].output_overrides);
      execution.set_timing_output(timings.get());
      while (execution.get_interpreter().get_next_instruction()) execution.step(/*observer=*/nullptr, stop);
      execution.finish(stop);
      recorded_calls.splice(recorded_calls.begin(), new_calls);
    } else {
      recorded_calls.splice(recorded_calls.begin(), recorded_calls, call);
    }
    if (recorded_calls.size() > kMaxRecordedCalls) recorded_calls.pop_back();
    if (times) append_kernel_timings(*analysis->methods[method_index].method, *timings, *times);
    return recorded_calls.front().get_outputs();
  }

  static void append_kernel_timings(const Method& method, const std::vector<Execution::Timing>& timings,
                                    std::vector<KernelTiming>& times) {
    for (const auto& [source, seconds] : timings) {
      KernelTiming& kernel_timing = times.emplace_back(KernelTiming{std::nullopt, "inputs and outputs", seconds});
      if (!source) continue;
      kernel_timing.instruction = source->instruction;
      kernel_timing.name = source->inner_operator
                               ? source->inner_operator->get_short_name()
                               : get_instruction_name(method, method.instructions[source->instruction]);
    }
  }

  Execution& get_stepped_call() {
    if (!stepped_call) throw_error("no call is being stepped");
    return *stepped_call;
  }

  /// Flushes any stepped call, and returns `bytes` bytes at `offset` in the state buffer. Throws if out of range.
  DeviceBuffer get_state_range(StateRef ref, std::uint64_t offset, std::uint64_t bytes) {
    get_loaded_method(ref.method);  // Throws if the method index is out of range.
    const analysis::StateBuffer& buffer = analysis->methods[ref.method].state.at(ref.state);
    if (offset > buffer.tensor.get_size_bytes() || bytes > buffer.tensor.get_size_bytes() - offset) {
      throw_error("{} bytes at offset {} exceed the state buffer size of {} bytes", bytes, offset,
                  buffer.tensor.get_size_bytes());
    }
    if (stepped_call) stepped_call->flush();
    return executor.get_buffer(program_memory.get_state_address(ref.method, buffer) + offset, bytes);
  }

  std::shared_ptr<const analysis::Analysis> analysis;
  runtime::Executor executor;
  ProgramMemory program_memory;
  std::vector<LoadedMethod> methods;
  std::optional<Execution> stepped_call;
};

std::vector<UnsupportedInstruction> find_unsupported_instructions(const analysis::MethodAnalysis& method) {
  std::vector<UnsupportedInstruction> unsupported_instructions;
  for (int instruction_index = 0; instruction_index < std::ssize(method.method->instructions); ++instruction_index) {
    if (auto reason = get_unsupported_reason(method, instruction_index))
      unsupported_instructions.push_back({instruction_index, std::move(*reason)});
  }
  return unsupported_instructions;
}

Runtime::Runtime(std::shared_ptr<const analysis::Analysis> analysis, const RuntimeOptions& options)
    : impl_(std::make_unique<Impl>(std::move(analysis), options)) {}

Runtime::~Runtime() = default;

std::string Runtime::get_device_name() const { return impl_->executor.get_gpu().get_name(); }

std::vector<HostValue> Runtime::run(int method_index, std::span<const HostValue> inputs, const std::stop_token& stop) {
  return impl_->run(method_index, inputs, stop, /*times=*/nullptr);
}

std::vector<HostValue> Runtime::run_profiled(int method_index, std::span<const HostValue> inputs,
                                             std::vector<KernelTiming>& times) {
  return impl_->run(method_index, inputs, /*stop=*/{}, &times);
}

void Runtime::override_outputs(int method_index, int instruction_index, std::vector<Array> outputs) {
  Impl::LoadedMethod& loaded_method = impl_->get_loaded_method(method_index);
  const Method& overridden_method = *impl_->analysis->methods[method_index].method;
  if (instruction_index < 0 || instruction_index >= std::ssize(overridden_method.instructions))
    throw_error("method {} has no instruction {}", overridden_method.name, instruction_index);
  loaded_method.output_overrides[instruction_index] = std::move(outputs);
  loaded_method.recorded_calls.clear();
}

void Runtime::begin_call(int method_index, std::span<const HostValue> inputs) {
  const Impl::LoadedMethod& loaded_method = impl_->get_loaded_method(method_index);
  impl_->stepped_call.emplace(impl_->executor, *impl_->program_memory.methods[method_index], inputs,
                              loaded_method.output_overrides);
  impl_->stepped_call->set_flush_scope(DeferredWriteCache::FlushScope::AllWrites);
}

std::optional<int> Runtime::get_next_instruction() const {
  return impl_->stepped_call ? impl_->stepped_call->get_interpreter().get_next_instruction() : std::nullopt;
}

void Runtime::step(const InnerObserver& observer) {
  Execution& execution = impl_->get_stepped_call();
  execution.step([&](int inner_instruction_index, const CallFrame& payload_frame) {
    if (observer)
      observer(inner_instruction_index, [&](ValueId id) { return execution.read_value(payload_frame, id); });
  });
}

HostValue Runtime::read_value(ValueId value) {
  return impl_->get_stepped_call().read_value(impl_->get_stepped_call().get_interpreter().get_frame(), value);
}

std::vector<HostValue> Runtime::get_outputs() { return impl_->get_stepped_call().get_outputs(); }

Blob Runtime::read_state(StateRef buffer, std::uint64_t offset, std::uint64_t size_bytes) {
  return impl_->executor.get_gpu().read(impl_->get_state_range(buffer, offset, size_bytes));
}

void Runtime::write_state(StateRef buffer, std::uint64_t offset, std::span<const std::byte> bytes) {
  impl_->executor.get_gpu().write(impl_->get_state_range(buffer, offset, bytes.size()), bytes);
}

void Runtime::reset_state() {
  impl_->stepped_call.reset();
  for (const auto& memory : impl_->program_memory.state_memories) {
    if (!memory->buffer) continue;
    for (const auto& state : memory->state_ranges.find_ranges(0, memory->size_bytes))
      impl_->executor.reset_range({memory, state.begin}, state.end - state.begin);
  }
  impl_->load_initial_values();
}

}  // namespace ptescope::runtime
