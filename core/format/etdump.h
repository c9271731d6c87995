#pragma once

#include <map>
#include <vector>

#include "core/program/program.h"

namespace ptescope::format {

/// One method execution recorded by the ExecuTorch event tracer.
struct TracedRun {
  /// A tensor that was logged after an instruction: a kernel's results, or all of a delegate call's arguments.
  struct LoggedTensor {
    int instruction_index = 0;
    Tensor tensor;                    ///< The dtype, shape and dim order, without data.
    std::uint64_t buffer_offset = 0;  ///< Byte offset of the data in the debug buffer, which is a separate file.
  };

  /// An index into `Program::methods`. It is inferred, because an ETDump does not record the method.
  int method_index = 0;
  int bundled_case_index = -1;  ///< The .bpte test case that was run, or -1 if not recorded.
  /// The total duration of each instruction, by instruction index. The platform defines a tick: it is a nanosecond on
  /// POSIX systems, and often a processor cycle on a microcontroller.
  std::map<int, double> instruction_ticks;
  std::vector<LoggedTensor> logged_tensors;  ///< In execution order.
};

/// Parses an ETDump. Throws if a run matches no method of `program`.
std::vector<TracedRun> read_etdump(const Blob& file, const Program& program);

/// Sets the measured time of each instruction of `program` to its mean over the runs in `file`, whose clock has
/// `ticks_per_second`. Throws unless that is a finite number of at least 1.
void apply_etdump(const Blob& file, Program& program, double ticks_per_second);

}  // namespace ptescope::format
