#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

#include <sys/mman.h>
#include <unistd.h>

#include "core/analysis/describe.h"
#include "core/check/baseline.h"
#include "core/check/check.h"
#include "core/format/load.h"
#include "core/format/save.h"
#include "core/report/summary.h"
#include "core/support/error.h"

/// Fuzz target helpers. Invalid input must throw Error; any other exception or sanitizer report is a bug.
namespace ptescope {

inline Blob copy_fuzz_input(const std::uint8_t* data, std::size_t size) {
  return Blob::from_vector(std::vector<std::uint8_t>(data, data + size));
}

/// Writes the input to an in-memory file and returns its path. Each call overwrites the same file.
inline std::filesystem::path write_fuzz_input_file(const std::uint8_t* data, std::size_t size) {
  static const int descriptor = memfd_create("fuzzed", 0);
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, data, size, 0) < 0) std::abort();
  return fmt::format("/proc/self/fd/{}", descriptor);
}

/// Runs the `info` and `check` code on `file`, then serializes the program and parses the result.
inline void fuzz_program(const Blob& file) {
  Blob rewritten;
  try {
    const analysis::Analysis analysis =
        analysis::analyse(std::make_shared<const Program>(format::read_program({{}, file}, {.allow_truncated = true})));
    serialize_json(report::serialize_summary(analysis));
    serialize_json(check::serialize_findings(check::run_checks(analysis)));
    for (const analysis::MethodAnalysis& method : analysis.methods) analysis::describe_outline(method.outline);
    if (analysis.cache) analysis::describe_kv_cache(*analysis.cache);
    rewritten = format::serialize_to_blob(*analysis.program);
  } catch (const Error&) {
    return;
  }
  format::read_program({{}, rewritten});  // Outside the try block: the serialized program must always load.
}

/// Runs `fuzz_program` on a program whose only instruction is a delegate call with `payload`. `program` may
/// supply named data.
inline void fuzz_payload(const std::string& backend, const Blob& payload, std::vector<CompileSpec> compile_specs = {},
                         Program program = {}) {
  Method& method = program.methods.emplace_back(Method{"forward"});
  DelegateCall call{method.delegates.add({backend, payload, std::move(compile_specs)})};
  // The call has three tensor arguments: the method's input, an intermediate tensor and the method's output.
  for (int i = 0; i < 3; ++i)
    call.args.push_back(method.values.add(Tensor::make_contiguous(DType::Float32, {1, 2, 4})));
  method.inputs = {call.args[0]};
  method.outputs = {call.args[2]};
  method.instructions.push_back({call});
  fuzz_program(format::serialize_to_blob(program));
}

}  // namespace ptescope
