// The differential mutation test: `check` must report an error for each mutant that the stock runtime fails or crashes
// on, and must not predict a failure of one that it runs. tests/differential/mutate.sh starts longer runs.

#include <cstdlib>
#include <fstream>
#include <map>

#include <fmt/format.h>

#include "core/analysis/liveness.h"
#include "core/analysis/shape_inference.h"
#include "core/check/check.h"
#include "core/format/load.h"
#include "core/format/save.h"
#include "core/support/error.h"
#include "tests/interop/mutations.h"
#include "tests/support/stock_runtime.h"

namespace ptescope::interop {
namespace {

/// The result of `runner --try-programs` for one program.
struct StockTrial {
  bool has_failed = false;
  std::string log;

  std::string get_output_hash() const { return log.substr(log.rfind(' ') + 1); }
};

/// One method of a file that the stock runtime runs and that has no error.
struct MutationSeed {
  std::string name;
  Program program;
  int integer_input = 0;  ///< The value of every element of its integer inputs.
  std::string output_hash = {};
};

/// What `check` says of a file.
struct CheckVerdict {
  std::optional<std::string> read_error;
  std::vector<check::Finding> findings;
  bool has_jumps = false;

  const check::Finding* find(check::Severity severity, bool requires_failure) const {
    const auto finding = std::ranges::find_if(findings, [&](const check::Finding& candidate) {
      return candidate.severity == severity &&
             (!requires_failure || candidate.effect == check::RuntimeEffect::FailsToLoad ||
              candidate.effect == check::RuntimeEffect::FailsToRun);
    });
    return finding == findings.end() ? nullptr : &*finding;
  }
};

std::string get_setting(const char* name, const char* default_value) {
  const char* value = std::getenv(name);
  return value ? value : default_value;
}

/// Whether a shape in `method` depends on the elements of a tensor, as that of the result of `nonzero` does.
bool has_data_dependent_shape(const Method& method) {
  const ops::SymbolicShapes shapes = analysis::infer_max_shapes(method);
  return std::ranges::any_of(method.values.get_ids(), [&](ValueId id) {
    return shapes.has_inferred_shape(id) && !ops::get_fixed_sizes(shapes.get_shape(id));
  });
}

class DifferentialMutation : public StockRuntime {
 protected:
  /// Runs each of `programs`: its bytes, and the value of its integer inputs.
  std::vector<StockTrial> try_programs(const std::vector<std::pair<std::string_view, int>>& programs) const {
    std::ofstream requests(directory_ / "programs", std::ios::binary);
    for (const auto& [bytes, integer_input] : programs)
      requests << integer_input << ' ' << bytes.size() << ' ' << bytes;
    requests.close();
    const std::string command = fmt::format("cd '{}' && '{}' --try-programs <programs >trials",
                                            directory_.path().string(), get_runner_path().string());
    EXPECT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
    std::ifstream results(directory_ / "trials", std::ios::binary);
    std::vector<StockTrial> trials(programs.size());
    for (StockTrial& trial : trials) {
      std::size_t log_length = 0;
      results >> trial.has_failed >> log_length;
      trial.log.resize(log_length);
      results.ignore().read(trial.log.data(), log_length);
    }
    EXPECT_TRUE(results);
    return trials;
  }

  CheckVerdict check_file(std::string_view bytes) const {
    CheckVerdict verdict;
    try {
      const auto analysis = analysis::make_shared_analysis(
          format::read_program({"mutant.pte", Blob::from_vector(std::vector(bytes.begin(), bytes.end()))}));
      verdict.findings = check::run_checks(*analysis, target_);
      verdict.has_jumps = std::ranges::any_of(analysis->program->methods, analysis::has_jumps);
    } catch (const Error& error) {
      verdict.read_error = error.what();
    }
    return verdict;
  }

  /// Returns a random method of each small program in `root` that has an instruction, if it qualifies as a seed.
  std::vector<MutationSeed> load_seeds(const std::filesystem::path& root) {
    constexpr std::uint64_t kMaxFileBytes = 400 << 10;
    std::set<std::filesystem::path> paths;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
      if (entry.path().extension().string().ends_with("pte") && entry.file_size() <= kMaxFileBytes) paths.insert(entry);
    }
    std::vector<MutationSeed> seeds;
    for (const std::filesystem::path& path : paths) {
      Program program;
      try {
        program = load_program(path);
      } catch (const Error&) {
        continue;
      }
      std::erase_if(program.methods, [](const Method& method) { return method.instructions.empty(); });
      if (program.methods.empty() || program.is_ptn() || !program.data_files.empty() || !program.missing_data.empty())
        continue;
      program.methods = {Method(program.methods[random_() % program.methods.size()])};
      const std::string name = fmt::format("{} {}", path.string(), program.methods[0].name);
      for (const int integer_input : {1, 0}) seeds.push_back({name, program, integer_input});
    }
    return keep_valid_seeds(std::move(seeds));
  }

  /// Of the consecutive `candidates` with one name, keeps the first that the stock runtime runs, unless it has an
  /// error.
  std::vector<MutationSeed> keep_valid_seeds(std::vector<MutationSeed> candidates) const {
    std::vector<Blob> files;
    std::vector<std::pair<std::string_view, int>> programs;
    for (const MutationSeed& seed : candidates)
      programs.emplace_back(files.emplace_back(format::serialize_to_blob(seed.program)).as_string_view(),
                            seed.integer_input);
    const std::vector<StockTrial> trials = try_programs(programs);
    std::vector<MutationSeed> seeds;
    for (std::size_t index = 0; index < candidates.size(); ++index) {
      MutationSeed& seed = candidates[index];
      if (trials[index].has_failed || (!seeds.empty() && seeds.back().name == seed.name)) continue;
      const CheckVerdict verdict = check_file(programs[index].first);
      const check::Finding* failure = verdict.find(check::Severity::Error, /*requires_failure=*/true);
      EXPECT_FALSE(failure) << seed.name << ": " << failure->message;
      seed.output_hash = trials[index].get_output_hash();
      if (!verdict.find(check::Severity::Error, /*requires_failure=*/false)) seeds.push_back(std::move(seed));
    }
    return seeds;
  }

  /// Returns the outcome of a mutant on which the stock runtime failed.
  std::string classify_failure(const Mutant& mutant, const MutationSeed& seed, const StockTrial& trial,
                               const CheckVerdict& verdict) const {
    if (verdict.read_error) return "detected: the file is unreadable";
    if (verdict.find(check::Severity::Error, /*requires_failure=*/false)) return "detected: an error";
    if (std::ranges::contains(verdict.findings, "not-examined", &check::Finding::rule))
      return "excluded: a warning that the file is newer than ptescope";
    if (verdict.find(check::Severity::Warning, /*requires_failure=*/true))
      return "excluded: a warning, since other input shapes or another release may run it";
    // The messages of the kernels' checks of tensor elements.
    for (const std::string_view message :
         {" by zero", "ndex is out of bounds", "out of range for tensor", "indices_ptr[", "index_data[", "index_ptr[",
          "index_val", "target_pos", "repeats_sum", "zero_point must be", "src_numel_check"}) {
      if (trial.log.contains(message)) return "excluded: it depends on the elements of a computed tensor";
    }
    for (const std::string_view message : {"tensor_dim_has_index", "et_copy_index", "execution limit"}) {
      if (verdict.has_jumps && (trial.log + mutant.description).contains(message))
        return "excluded: it depends on the trip count of a loop";
    }
    if (trial.log.contains("data_ != nullptr")) return "excluded: the host cannot allocate an arena of that size";
    if (trial.log.contains("maximum capacity") && has_data_dependent_shape(seed.program.methods[0]))
      return "excluded: it depends on the elements of a computed tensor";
    if (std::ranges::contains(verdict.findings, "not supplied", &check::Finding::subject))
      return "excluded: a note that it needs a .ptd, which may exist";
    if (!try_programs({{mutant.bytes, 1 - seed.integer_input}})[0].has_failed)
      return "excluded: it depends on the elements of an input";
    return kMiss;
  }

  /// Returns the outcome of a mutant that the stock runtime ran.
  static std::string classify_success(const MutationSeed& seed, const StockTrial& trial, const CheckVerdict& verdict) {
    if (verdict.read_error) return "invalid: the file is unreadable, in a part that the stock runtime did not use";
    // Once an instruction misbehaves silently, the declared tensors no longer predict what the next one does.
    const bool has_silent_error = std::ranges::any_of(verdict.findings, [](const check::Finding& finding) {
      return finding.severity == check::Severity::Error && finding.effect == check::RuntimeEffect::WrongValues;
    });
    const check::Finding* failure = verdict.find(check::Severity::Error, /*requires_failure=*/true);
    if (failure && !has_silent_error) {
      const bool may_be_skipped = verdict.has_jumps && failure->certainty != check::Certainty::Proved;
      return may_be_skipped ? "invalid: an error in a method with branches, which the inputs may skip" : kFalseError;
    }
    if (!verdict.find(check::Severity::Error, /*requires_failure=*/false)) return "valid: no error";
    return trial.get_output_hash() == seed.output_hash ? "invalid: a silent error that did not change these outputs"
                                                       : "invalid: a silent error that changed the outputs";
  }

  void test_mutants(const std::vector<MutationSeed>& seeds, std::size_t count) {
    std::vector<std::pair<Mutant, const MutationSeed*>> mutants;
    while (mutants.size() < count) {
      const MutationSeed& seed = seeds[random_() % seeds.size()];
      if (auto mutant = make_mutant(seed.program, random_)) mutants.emplace_back(*std::move(mutant), &seed);
    }
    std::vector<std::pair<std::string_view, int>> programs;
    for (const auto& [mutant, seed] : mutants) programs.emplace_back(mutant.bytes, seed->integer_input);
    const std::vector<StockTrial> trials = try_programs(programs);
    for (std::size_t index = 0; index < count; ++index) {
      const auto& [mutant, seed] = mutants[index];
      const CheckVerdict verdict = check_file(mutant.bytes);
      const std::string outcome = trials[index].has_failed ? classify_failure(mutant, *seed, trials[index], verdict)
                                                           : classify_success(*seed, trials[index], verdict);
      const std::string file_name = fmt::format("{}.pte", mutant_count_++);
      ++outcome_counts_[outcome];
      if (outcome.starts_with("detected") || outcome.starts_with("valid")) continue;
      const std::string report = fmt::format(
          "{} {}\n  {} {}\n  stock: {}\n  check: {}\n", file_name, outcome, seed->name, mutant.description,
          trials[index].log, verdict.read_error.value_or(verdict.findings.empty() ? "" : verdict.findings[0].message));
      if (outcome == kMiss || outcome == kFalseError) ADD_FAILURE() << report;
      if (output_directory_.empty()) continue;
      std::ofstream(output_directory_ / file_name, std::ios::binary) << mutant.bytes;
      std::ofstream(output_directory_ / "mutants.txt", std::ios::app) << report;
    }
  }

  static constexpr const char* kMiss = "MISS";
  static constexpr const char* kFalseError = "FALSE ERROR";

  const TemporaryDirectory directory_;
  const std::filesystem::path output_directory_ = get_setting("MUTATION_OUT", "");
  std::mt19937_64 random_{std::stoull(get_setting("MUTATION_SEED", "1"))};
  check::Target target_{.name = "stock", .backends = {{"XnnpackBackend"}}, .runtime_version = "1.7.0"};
  std::size_t mutant_count_ = 0;
  std::map<std::string, std::size_t> outcome_counts_;
};

TEST_F(DifferentialMutation, CheckPredictsWhetherTheStockRuntimeFails) {
  constexpr std::size_t kBatchSize = 200;
  // A library of further kernels is preloaded into the runner, but not into this process.
  if (const char* library = std::getenv("MUTATION_KERNELS")) setenv("LD_PRELOAD", library, /*overwrite=*/1);
  target_.kernels = list_kernels();
  // This entry says that the build selects the optimized kernels.
  target_.kernels->insert("optimized");
  const std::vector<MutationSeed> seeds = load_seeds(get_setting("MUTATION_FILES", "tests/fixtures"));
  ASSERT_FALSE(seeds.empty());
  const std::size_t count = std::stoull(get_setting("MUTATION_COUNT", "400"));
  while (mutant_count_ < count) test_mutants(seeds, std::min(kBatchSize, count - mutant_count_));
  fmt::print("{} mutants of {} methods\n", mutant_count_, seeds.size());
  for (const auto& [outcome, outcome_count] : outcome_counts_) fmt::print("{:8} {}\n", outcome_count, outcome);
  EXPECT_GT(outcome_counts_["detected: an error"], count / 4);
  EXPECT_GT(outcome_counts_["valid: no error"], count / 20);
}

}  // namespace
}  // namespace ptescope::interop
