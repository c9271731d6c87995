#include "core/format/etdump.h"

#include <cmath>
#include <numeric>
#include <set>

#include <schema/etdump_generated.h>

#include "core/format/flatbuffer_reader.h"
#include "core/ops/operator_def.h"

namespace ptescope::format {
namespace {

constexpr std::string_view kKernelEventPrefix = "native_call_";

/// Pairs of instruction index and operator name. The name is empty for a delegate call.
using TracedCalls = std::set<std::pair<int, std::string>>;

/// Describes the first of `calls` that `method` does not have at that instruction index, if there is one.
std::optional<std::string> find_first_mismatch(const TracedCalls& calls, const Method& method) {
  for (const auto& [instruction_index, operator_name] : calls) {
    if (instruction_index >= std::ssize(method.instructions)) {
      return fmt::format("it traces instruction {}, but method '{}' has only {} instructions", instruction_index,
                         method.name, method.instructions.size());
    }
    const Instruction& instruction = method.instructions[instruction_index];
    const KernelCall* kernel_call = instruction.get_kernel_call();
    // An ETDump omits the namespace of an operator.
    const bool matches = operator_name.empty() ? instruction.get_delegate_call() != nullptr
                                               : kernel_call && ops::make_operator(operator_name).get_short_name() ==
                                                                    method.operators[kernel_call->op].get_short_name();
    if (!matches) {
      return fmt::format("it traces {} as instruction {}, but method '{}' has {}",
                         operator_name.empty() ? "a delegate" : operator_name, instruction_index, method.name,
                         get_instruction_name(method, instruction));
    }
  }
  return std::nullopt;
}

/// Returns the index of the method that matches `calls`. If several match, picks the one with the fewest instructions.
/// Throws if none matches.
int infer_traced_method_index(const TracedCalls& calls, const Program& program, ReadLimit& read_limit) {
  std::optional<int> best_index;
  std::string reason = "the program has no method with instructions";
  for (int index = 0; index < std::ssize(program.methods); ++index) {
    const Method& method = program.methods[index];
    if (method.instructions.empty()) continue;
    // Charging `read_limit` one byte per 16 compared calls bounds the total matching time over all runs and methods.
    read_limit.consume_bytes(calls.size() / 16);
    if (const auto mismatch = find_first_mismatch(calls, method)) {
      reason = *mismatch;
    } else if (!best_index || method.instructions.size() < program.methods[*best_index].instructions.size()) {
      best_index = index;
    }
  }
  if (!best_index) throw_error("the ETDump is from another program: {}", reason);
  return *best_index;
}

/// Appends `source` to `run.logged_tensors`, unless its offset in the debug buffer is negative (no data was logged).
void add_logged_tensor(const etdump::Tensor& source, int instruction_index, ReadLimit& read_limit, TracedRun& run) {
  const Shape strides = read_limit.read_vector<std::int64_t>(source.strides());
  Tensor tensor =
      make_validated_tensor(decode_dtype(source.scalar_type()), read_limit.read_vector<std::int64_t>(source.sizes()));
  if (strides.size() == tensor.sizes.size()) {
    std::ranges::stable_sort(tensor.dim_order, std::greater(), [&](std::uint8_t dim) { return strides[dim]; });
  }
  if (source.offset() >= 0)
    run.logged_tensors.push_back({instruction_index, std::move(tensor), static_cast<std::uint64_t>(source.offset())});
}

}  // namespace

std::vector<TracedRun> read_etdump(const Blob& file, const Program& program) {
  if (!has_magic(file, /*offset=*/8, "ED00")) throw_error("the file is not an ETDump");
  const Blob bytes = ensure_aligned(file);
  ReadLimit read_limit(bytes.size());
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                 std::min<std::uint64_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1),
                                 /*max_depth=*/16,
                                 /*max_tables=*/bytes.size() / 4);
  if (!etdump::VerifySizePrefixedETDumpBuffer(verifier)) throw_error("the ETDump is corrupt or truncated");

  std::vector<TracedRun> runs;
  for (const etdump::RunData& source : iterate_tables(etdump::GetSizePrefixedETDump(bytes.data())->run_data())) {
    TracedRun run{/*method_index=*/0, source.bundled_input_index()};
    TracedCalls calls;
    for (const etdump::Event& event : iterate_tables(source.events())) {
      // Events for the whole method have chain index -1 and instruction id 0.
      if (const etdump::ProfileEvent* profile_event = event.profile_event();
          profile_event && profile_event->chain_index() == 0 && profile_event->instruction_id() >= 0) {
        const std::string name = read_limit.read_string(profile_event->name());
        if (name.starts_with(kKernelEventPrefix))
          calls.emplace(profile_event->instruction_id(), name.substr(kKernelEventPrefix.size()));
        if (name == "DELEGATE_CALL") calls.emplace(profile_event->instruction_id(), "");
        if ((name == "DELEGATE_CALL" || name == "OPERATOR_CALL") &&
            profile_event->end_time() >= profile_event->start_time()) {
          run.instruction_ticks[profile_event->instruction_id()] +=
              static_cast<double>(profile_event->end_time() - profile_event->start_time());
        }
      }
      // Events with a delegate debug id come from inside a delegate, and are skipped.
      const etdump::DebugEvent* debug_event = event.debug_event();
      if (!debug_event || debug_event->chain_index() != 0 || debug_event->instruction_id() < 0 ||
          !debug_event->debug_entry() || debug_event->delegate_debug_id_int() >= 0 ||
          debug_event->delegate_debug_id_str()) {
        continue;
      }
      if (const etdump::Tensor* tensor = debug_event->debug_entry()->tensor())
        add_logged_tensor(*tensor, debug_event->instruction_id(), read_limit, run);
      if (const etdump::TensorList* list = debug_event->debug_entry()->tensor_list()) {
        for (const etdump::Tensor& tensor : iterate_tables(list->tensors()))
          add_logged_tensor(tensor, debug_event->instruction_id(), read_limit, run);
      }
    }
    if (calls.empty()) continue;
    run.method_index = infer_traced_method_index(calls, program, read_limit);
    const int instruction_count = std::ssize(program.methods[run.method_index].instructions);
    if ((!run.instruction_ticks.empty() && run.instruction_ticks.rbegin()->first >= instruction_count) ||
        std::ranges::any_of(run.logged_tensors,
                            [&](const auto& logged) { return logged.instruction_index >= instruction_count; })) {
      throw_error("the ETDump is from another program: it traces more than the {} instructions of method '{}'",
                  instruction_count, program.methods[run.method_index].name);
    }
    runs.push_back(std::move(run));
  }
  if (runs.empty()) throw_error("the ETDump records no execution; build the runtime with the event tracer enabled");
  return runs;
}

void apply_etdump(const Blob& file, Program& program, double ticks_per_second) {
  if (!std::isfinite(ticks_per_second) || ticks_per_second < 1)
    throw_error("the tick rate must be at least 1 per second, got {}", ticks_per_second);
  const std::vector<TracedRun> runs = read_etdump(file, program);
  std::vector<int> run_counts(program.methods.size());
  for (const TracedRun& run : runs) ++run_counts[run.method_index];
  for (const TracedRun& run : runs) {
    for (const auto& [instruction_index, ticks] : run.instruction_ticks) {
      std::optional<double>& mean = program.methods[run.method_index].instructions[instruction_index].mean_seconds;
      mean = mean.value_or(0) + ticks / ticks_per_second / run_counts[run.method_index];
    }
  }
}

}  // namespace ptescope::format
