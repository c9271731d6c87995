#include "tests/support/stock_runtime.h"

#include <cstdlib>
#include <fstream>
#include <iterator>

#include <fmt/format.h>
#include <sys/wait.h>

#include "core/format/save.h"
#include "core/support/files.h"

namespace ptescope::inline test_support {
namespace {

constexpr int kSkipExitStatus = 77;  // Of tests/interop/stock/build.sh, if the Python package index is unreachable.

const TemporaryDirectory& get_work_directory() {
  static const TemporaryDirectory directory;
  return directory;
}

/// Runs `command` with $WORK set to the work directory, and writes its standard error to the file that `read_last_log`
/// reads. Returns its exit status, or -1 if a signal terminated the shell.
int run_logged_command(const std::string& command) {
  setenv("WORK", get_work_directory().path().c_str(), 1);
  // NOLINTNEXTLINE(bugprone-command-processor)
  const int status = std::system(fmt::format("{{ {}; }} 2>\"$WORK/log\"", command).c_str());
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

std::string read_last_log() { return std::string(map_file(get_work_directory() / "log").as_string_view()); }

/// Reads a byte count, one space, and the bytes.
std::vector<char> read_counted_bytes(std::istream& stream) {
  std::size_t length = 0;
  stream >> length;
  std::vector<char> bytes(length);
  stream.ignore().read(bytes.data(), bytes.size());
  return bytes;
}

/// Parses the runner's output for one call. A negative `output_count` means that an error message follows instead.
CallResult read_call_result(std::istream& stream, int output_count) {
  if (output_count < 0) return std::unexpected(std::string(std::from_range, read_counted_bytes(stream)));
  std::vector<Array> outputs;
  while (output_count-- > 0) {
    int dtype = 0;
    std::size_t rank = 0;
    stream >> dtype >> rank;
    Shape sizes(rank);
    for (std::int64_t& size : sizes) stream >> size;
    outputs.push_back({DType(dtype), sizes, Blob::from_vector(read_counted_bytes(stream))});
  }
  return outputs;
}

/// Runs `calls` in the runner, and returns nullopt if it exits with an error. `mode` is "shared" (the methods share
/// their arenas), "separate" (each method has its own arenas) or "isolated" (each call runs in its own process).
std::optional<std::vector<CallResult>> invoke_runner(const Program& program, const std::vector<StockCall>& calls,
                                                     std::string_view mode) {
  std::string serialized_calls;
  for (const StockCall& call : calls) {
    serialized_calls += fmt::format("{} {} ", call.method, call.inputs.size());
    for (const HostValue& input : call.inputs) {
      const auto& [dtype, sizes, data] = std::get<Array>(input);
      serialized_calls += fmt::format("{} {} {} {} {}", int(dtype), sizes.size(), fmt::join(sizes, " "), data.size(),
                                      data.as_string_view());
    }
  }
  std::ofstream(get_work_directory() / "calls", std::ios::binary) << serialized_calls;
  std::ofstream(get_work_directory() / "model.pte", std::ios::binary)
      << format::serialize_to_blob(program).as_string_view();
  if (run_logged_command(fmt::format("cd \"$WORK\" && ./runner model.pte {} <calls >outputs", mode)) != 0)
    return std::nullopt;
  std::ifstream stream(get_work_directory() / "outputs", std::ios::binary);
  std::vector<CallResult> results;
  for (int output_count = 0; stream >> output_count;) results.push_back(read_call_result(stream, output_count));
  return results;
}

}  // namespace

void StockRuntime::SetUp() {
  static const int exit_status = run_logged_command("tests/interop/stock/build.sh \"$WORK\"");
  static const std::string build_log = read_last_log();
  if (exit_status == kSkipExitStatus) GTEST_SKIP() << "The package index is unreachable:\n" << build_log;
  ASSERT_EQ(exit_status, 0) << "The stock ExecuTorch runtime could not be downloaded and built:\n" << build_log;
}

std::filesystem::path StockRuntime::get_wheel_directory() { return get_work_directory() / "wheel"; }

std::filesystem::path StockRuntime::get_runner_path() { return get_work_directory() / "runner"; }

std::set<std::string> StockRuntime::list_kernels() {
  EXPECT_EQ(run_logged_command("cd \"$WORK\" && ./runner --list-kernels >kernels"), 0) << read_last_log();
  std::ifstream names(get_work_directory() / "kernels");
  return {std::istream_iterator<std::string>(names), std::istream_iterator<std::string>()};
}

std::optional<std::vector<Array>> StockRuntime::run_calls(const Program& program, const std::vector<StockCall>& calls,
                                                          bool shares_arenas) {
  const auto results = invoke_runner(program, calls, shares_arenas ? "shared" : "separate");
  if (!results) return std::nullopt;
  std::vector<Array> outputs;
  for (const CallResult& result : *results) outputs.append_range(result.value());
  return outputs;
}

std::vector<CallResult> StockRuntime::run_isolated_calls(const Program& program, const std::vector<StockCall>& calls) {
  auto results = invoke_runner(program, calls, "isolated");
  EXPECT_TRUE(results) << "The program could not be loaded: " << read_last_log();
  return std::move(results).value_or(std::vector<CallResult>());
}

void StockRuntime::expect_outputs_near(const Program& original, const Program& transformed,
                                       const std::vector<StockCall>& calls, bool shares_arenas) {
  const auto expected = run_calls(original, calls, shares_arenas);
  ASSERT_TRUE(expected) << "The original program failed to run: " << read_last_log();
  const auto actual = run_calls(transformed, calls, shares_arenas);
  ASSERT_TRUE(actual) << "The transformed program failed to run: " << read_last_log();
  ASSERT_FALSE(expected->empty());
  ASSERT_EQ(actual->size(), expected->size());
  for (std::size_t output_index = 0; output_index < actual->size(); ++output_index) {
    const Array& reference = (*expected)[output_index];
    ASSERT_EQ((*actual)[output_index].sizes, reference.sizes) << "output " << output_index;
    for (std::uint64_t i = 0; i < get_element_count(reference.sizes); ++i) {
      ASSERT_NEAR((*actual)[output_index].get_element(i), reference.get_element(i),
                  1e-5 * (1 + std::abs(reference.get_element(i))))
          << "output " << output_index << ", element " << i;
    }
  }
}

}  // namespace ptescope::inline test_support
