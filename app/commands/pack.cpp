#include "app/commands/command.h"
#include "core/plan/pack/pack_csv.h"
#include "core/report/command_json.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace ptescope::app {
namespace {

class PackCommand : public Command {
 public:
  void declare_options(Options& options) override {
    options.add_required_option("FILE", "", input_path_, "A CSV file with the columns id, lower, upper and size");
    options.add_required_option("-o,--output", "OUT.csv", output_path_,
                                "The output file: the input rows with an offset column");
    options.add_option("--capacity", "BYTES", capacity_,
                       "Stop at the first packing within BYTES, and fail if none is found");
    options.add_option("--effort", "N", effort_,
                       "Search budget, roughly in seconds (default: 3, or 30 with --capacity)");
    options.add_flag("--json", json_, "Print the result as JSON");
  }

  ExitStatus run() override {
    const double effort_seconds = effort_.value_or(capacity_ ? 30 : 3);
    if (!(effort_seconds >= 0 && effort_seconds <= 1e6))
      throw_error("--effort must be from 0 to 1000000, got {}", effort_seconds);
    // `PackOptions::effort` counts search steps. A step takes roughly a nanosecond, so 1e9 converts seconds to steps.
    const plan::PackOptions options{capacity_ ? std::optional(parse_bytes(*capacity_)) : std::nullopt,
                                    std::int64_t(effort_seconds * 1e9)};
    require_distinct_files(input_path_, output_path_);
    reserve_standard_output(output_path_);
    const plan::PackTable table = plan::read_pack_table(input_path_);
    for (const unsigned line_number : table.total_row_lines)
      fmt::print(stderr, "Skipping line {}: it is a total, not a buffer.\n", line_number);
    const plan::Packing packing = plan::pack_table(table, options);
    write_file(output_path_, plan::serialize_pack_table(table, packing));
    if (json_) {
      fmt::print("{}", serialize_json(report::serialize_packing(packing)));
    } else {
      fmt::print("{} in {} bytes, {} (live bytes peak at {})\n", format_count(table.items.size(), "buffer"),
                 format_thousands(packing.height), plan::format_packing_status(packing.get_status()),
                 format_thousands(packing.lower_bound));
    }
    return ExitStatus::Success;
  }

 private:
  std::filesystem::path input_path_;
  std::filesystem::path output_path_;
  std::optional<std::string> capacity_;  ///< The unparsed value of --capacity, a byte count with an optional unit.
  std::optional<double> effort_;         ///< The search budget, roughly in seconds.
  bool json_ = false;
};

const CommandEntry kPackEntry(35, "pack", "Assign offsets to buffers in MiniMalloc's CSV format",
                              [] { return std::make_unique<PackCommand>(); });

}  // namespace
}  // namespace ptescope::app
