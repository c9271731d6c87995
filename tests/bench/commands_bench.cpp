// commands_bench [FILE...] [--only WORD]
// Measures the wall time and peak memory of every command and of every view's first frame, each as a separate process.
// The inputs are generated programs and each FILE. The table has a row per input and a column per command or view.
// With --only, a cell is measured only if "<row name> <column name>" contains WORD.
#include <chrono>
#include <fstream>
#include <ranges>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/format/save.h"
#include "core/support/files.h"
#include "tests/support/large_programs.h"
#include "tests/support/testing.h"

namespace ptescope {
namespace {

using ArgumentList = std::vector<std::string>;

struct BenchmarkInput {
  std::string name;
  std::function<void(const std::filesystem::path&)> write_program;
};

struct ProcessMeasurement {
  double seconds = 0;
  long peak_kib = 0;  ///< The peak resident set size.
  int status = 0;     ///< The wait status, as returned by `wait4`.
};

/// Runs `function` in a child process, so that this process stays small and does not inflate later children's peak RSS.
ProcessMeasurement run_in_child_process(const std::function<void()>& function) {
  const auto start_time = std::chrono::steady_clock::now();
  const pid_t child_pid = fork();
  if (child_pid == 0) {
    function();
    _exit(0);
  }
  int wait_status = 0;
  rusage usage{};
  wait4(child_pid, &wait_status, 0, &usage);
  return {std::chrono::duration<double>(std::chrono::steady_clock::now() - start_time).count(), usage.ru_maxrss,
          wait_status};
}

ProcessMeasurement measure_ptescope(ArgumentList arguments) {
  constexpr unsigned kTimeoutSeconds = 60;
  arguments.insert(arguments.begin(), get_ptescope_path());
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  return run_in_child_process([&] {
    for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) dup2(open("/dev/null", O_WRONLY), descriptor);
    alarm(kTimeoutSeconds);
    execv(argv[0], argv.data());
    _exit(127);  // The shell's exit status for a command that cannot be executed.
  });
}

/// Returns a table cell with the minimum time of up to three runs, and the peak memory of the first run. A command that
/// takes at least 0.5 s is not repeated. Exit status 1 reports findings or a rejection, and does not count as "failed".
std::string measure_table_cell(const ArgumentList& arguments) {
  ProcessMeasurement measurement = measure_ptescope(arguments);
  if (WIFSIGNALED(measurement.status)) return WTERMSIG(measurement.status) == SIGALRM ? "timeout" : "crashed";
  if (WEXITSTATUS(measurement.status) > 1) return "failed";
  for (int retry = 0; retry < 2 && measurement.seconds < 0.5; ++retry)
    measurement.seconds = std::min(measurement.seconds, measure_ptescope(arguments).seconds);
  return fmt::format("{:.2f} s, {} MB", measurement.seconds, measurement.peak_kib * 1024 / 1'000'000);
}

/// Writes a sparse file with 17 matrices of 256 MiB to `weights_path`, and returns a program that has them as weights.
/// Each matrix is all zeros except for its first byte, which is its index.
Program make_huge_program(const std::filesystem::path& weights_path) {
  constexpr std::int64_t kMatrixCount = 17, kMatrixBytes = 1 << 28;
  std::ofstream file(weights_path, std::ios::binary);
  for (std::int64_t i = 0; i < kMatrixCount; ++i) file.seekp(i * kMatrixBytes).put(static_cast<char>(i));
  file.close();
  std::filesystem::resize_file(weights_path, kMatrixCount * kMatrixBytes);
  return make_program_with_weights(map_file(weights_path));
}

std::vector<BenchmarkInput> make_generated_inputs() {
  std::vector<BenchmarkInput> inputs;
  const auto add_inputs = [&](std::string_view name, Program (*make_program)(int), std::initializer_list<int> sizes) {
    for (const int size : sizes)
      inputs.push_back({fmt::format("{} {}", size, name),
                        [=](const auto& path) { format::save_program(make_program(size), path); }});
  };
  add_inputs("instructions", make_deep_program, {10, 10'000, 100'000});
  add_inputs("branches", make_wide_program, {1'000, 10'000});
  add_inputs("methods", make_many_methods_program, {100, 1'000});
  add_inputs("delegate calls", make_many_delegates_program, {100, 1'000});
  inputs.push_back({"4.25 GiB", [](const std::filesystem::path& path) {
                      format::save_program(make_huge_program(path.parent_path() / "weights"), path);
                    }});
  return inputs;
}

std::vector<std::pair<std::string, ArgumentList>> make_benchmark_cases(const std::string& file,
                                                                       const TemporaryDirectory& directory) {
  std::vector<std::pair<std::string, ArgumentList>> cases{
      {"info", {"info", file, "--json"}},
      {"check", {"check", file}},
      {"replan", {"replan", file}},
      {"partition", {"partition", file, "--backend", "xnnpack"}},
      {"diff", {"diff", file, file}},
      {"report", {"report", file, "-o", directory / "report.html"}},
      {"run", {"run", file}},
  };
  for (const std::string view : {"overview", "graph", "delegates", "state", "timeline", "replan", "decode"})
    cases.push_back(
        {view + " view", {file, "--view", view, "--size", "1280x720", "--screenshot", directory / "view.png"}});
  cases.push_back(
      {"diff view", {file, file, "--view", "diff", "--size", "1280x720", "--screenshot", directory / "view.png"}});
  return cases;
}

}  // namespace
}  // namespace ptescope

int main(int argc, char** argv) {
  using namespace ptescope;
  std::vector<BenchmarkInput> inputs = make_generated_inputs();
  std::string filter;
  for (int i = 1; i < argc; ++i) {
    const std::filesystem::path file = std::filesystem::absolute(argv[i]);
    if (argv[i] == std::string_view("--only") && i + 1 < argc) {
      filter = argv[++i];
    } else {
      inputs.push_back({file.parent_path().filename() / file.filename(),
                        [=](const auto& path) { std::filesystem::create_symlink(file, path); }});
    }
  }
  bool is_header_printed = false;
  for (const BenchmarkInput& input : inputs) {
    const TemporaryDirectory directory;
    auto cases = make_benchmark_cases(directory / "model.pte", directory);
    std::erase_if(
        cases, [&](const auto& benchmark_case) { return !(input.name + ' ' + benchmark_case.first).contains(filter); });
    if (cases.empty()) continue;
    if (!std::exchange(is_header_printed, true))
      fmt::print("| Input | {} |\n|{}|\n", fmt::join(cases | std::views::keys, " | "),
                 fmt::join(ArgumentList(cases.size() + 1, "---"), "|"));
    run_in_child_process([&] { input.write_program(directory / "model.pte"); });
    fmt::print("| {} |", input.name);
    for (const ArgumentList& arguments : cases | std::views::values) fmt::print(" {} |", measure_table_cell(arguments));
    fmt::print("\n");
    std::fflush(stdout);
  }
}
