#include "app/commands/command.h"
#include "app/commands/differential_test_output.h"
#include "app/commands/state_matches.h"
#include "core/check/remaining_errors.h"
#include "core/check/target.h"
#include "core/format/save.h"
#include "core/plan/instruction_map.h"
#include "core/plan/recipe.h"
#include "core/report/command_json.h"
#include "core/runtime/differential_test.h"
#include "core/runtime/run_output.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace ptescope::app {
namespace {

void print_method_replan(const plan::MethodReplan& method_replan, const Method& original_method) {
  fmt::print("{}: working memory {} → {} ({})\n", escape_control_characters(method_replan.name),
             format_bytes(method_replan.working_before), format_bytes(method_replan.working_after),
             plan::format_reduction(method_replan));
  std::vector<std::vector<std::string>> rows;
  for (const plan::MemorySaving& saving : plan::list_savings(method_replan)) {
    const int applied_count = saving.rewrite ? method_replan.applied_counts[to_index(*saving.rewrite)] : 0;
    if (saving.rewrite && applied_count == 0 && saving.bytes == 0) continue;
    const std::string detail = saving.stage == plan::MemorySaving::Stage::Packing
                                   ? plan::format_packing_status(method_replan)
                               : applied_count > 0 ? "applied " + format_count(applied_count, "time")
                                                   : "";
    rows.push_back({std::string(saving.title), plan::format_saving(saving.bytes), detail});
  }
  // `origins` has one entry for each instruction of the replanned method.
  if (method_replan.origins.size() != original_method.instructions.size()) {
    rows.push_back({"Instructions", format_thousands(method_replan.origins.size()),
                    "from " + format_thousands(original_method.instructions.size())});
  }
  fmt::print("{}", format_table(rows, "lrl"));
  for (const std::string& note : method_replan.notes) fmt::print("{}", wrap_text(note, "  "));
  fmt::print("\n");
}

class ReplanCommand : public Command {
 public:
  void declare_options(Options& options) override {
    program_.declare_options(options);
    options.add_option("-o,--output", "OUT.pte", output_path_,
                       "The output program; if omitted, only the savings are printed");
    options.add_flag("--offsets-only", command_line_recipe_.settings.offsets_only,
                     "Reassign offsets only; do not rewrite instructions");
    options.add_option("--without", "REWRITE", disabled_rewrites_, "Disable one of: " + plan::format_rewrite_names());
    options.add_option("--max-shape", "BOUND", command_line_recipe_.max_shapes,
                       "Lower a dynamic bound: 128 for tokens, or [METHOD:]INPUT=1x128");
    options.add_option("--max-ram", "SIZE", max_ram_, "Find the fastest plan that needs at most SIZE of RAM");
    options.add_option("--max-slowdown", "PERCENT", max_slowdown_,
                       "Find the smallest plan that adds at most PERCENT of estimated time");
    options.add_flag("--quantized-io", command_line_recipe_.has_quantized_io,
                     "Take and return quantized tensors, and print their scales for the host");
    options.add_flag("--share-state", command_line_recipe_.share_state,
                     "Share one copy of the state between all entry points");
    declare_match_options(options, command_line_recipe_.accept_matches, command_line_recipe_.match_overrides);
    options.add_option("--target", "PROFILE.json", target_path_, "Insert only kernels that this target provides");
    options.add_flag("--prove", run_differential_test_,
                     "Also run both programs on the Vulkan runtime, with poisoned arenas");
    options.add_option("--recipe", "IN.json", recipe_input_path_, "Start from saved settings and matches");
    options.add_option("--save-recipe", "OUT.json", recipe_output_path_,
                       "Save the settings and matches for the next export");
    options.add_option("--map", "OUT.json", map_path_, "Write the map between old and new instructions");
    options.add_option("--save-etrecord", "OUT", etrecord_output_path_,
                       "Write the --etrecord file, renumbered for the output program");
  }

  ExitStatus run() override {
    plan::Recipe recipe = build_recipe();
    if (!etrecord_output_path_.empty() && program_.load_options.etrecord.empty())
      throw_error("--save-etrecord requires --etrecord");
    for (const auto& output : {output_path_, map_path_, etrecord_output_path_})
      require_distinct_files(recipe_input_path_, output);
    const auto analysis = program_.load_and_analyze(
        {output_path_, recipe_output_path_, map_path_, etrecord_output_path_}, {target_path_});
    if (recipe.share_state) print_matches(plan::match_recipe_state(*analysis, recipe), recipe);
    const plan::RecipeResult result = plan::apply_recipe(*analysis, recipe);
    check::require_no_errors(*result.analysis);
    const ExitStatus status = result.is_over_budget ? ExitStatus::Rejected : ExitStatus::Success;
    std::vector<runtime::DifferentialTestResult> test_results;
    if (run_differential_test_)
      test_results = runtime::compare_outputs(result.reference ? result.reference : analysis, result.replan.program);

    if (!output_path_.empty()) format::save_program(result.replan.program, output_path_);
    if (!recipe_output_path_.empty()) {
      plan::add_match_overrides(recipe, *analysis, plan::make_confirmation_overrides(result.matches));
      write_file(recipe_output_path_, plan::serialize_recipe(recipe));
    }
    if (!map_path_.empty()) write_file(map_path_, plan::serialize_instruction_map(*analysis->program, result.replan));
    if (!etrecord_output_path_.empty())
      write_file(etrecord_output_path_,
                 plan::renumber_etrecord(map_file(program_.load_options.etrecord), result.replan).as_string_view());

    if (program_.json) {
      fmt::print("{}",
                 serialize_json(report::serialize_replan(result, runtime::serialize_differential_tests(test_results))));
      return status;
    }
    fmt::print("Total RAM: {} → {}, with {}.\n\n", format_bytes(result.ram_before),
               format_bytes(result.tradeoff.ram_bytes), plan::format_slowdown(result.tradeoff.estimated_slowdown));
    for (std::size_t method_index = 0; const plan::MethodReplan& method_replan : result.replan.methods) {
      if (method_replan.working_before > 0 || !method_replan.notes.empty())
        print_method_replan(method_replan, analysis->program->methods[method_index]);
      ++method_index;
    }
    print_differential_tests(test_results);
    for (const std::string& note : result.notes) fmt::print("{}", wrap_text(note, /*indent=*/""));
    fmt::print("Verified. {}\n", output_path_.empty()
                                     ? "No program was written; -o OUT.pte writes it."
                                     : "Wrote " + escape_control_characters(output_path_.string()) + ".");
    return status;
  }

 private:
  /// Returns the --recipe file's settings, or the defaults, combined with the command-line options. --max-shape
  /// replaces the file's shapes; --max-ram or --max-slowdown replaces both of its limits; --match and --without add to
  /// its lists.
  plan::Recipe build_recipe() const {
    plan::Recipe recipe = recipe_input_path_.empty() ? plan::Recipe() : plan::read_recipe(recipe_input_path_);
    recipe.settings.offsets_only |= command_line_recipe_.settings.offsets_only;
    recipe.accept_matches = command_line_recipe_.accept_matches;
    recipe.has_quantized_io |= command_line_recipe_.has_quantized_io;
    recipe.share_state |= command_line_recipe_.share_state;
    validate_match_options(recipe.share_state, command_line_recipe_.accept_matches,
                           command_line_recipe_.match_overrides);
    for (const std::string& name : disabled_rewrites_)
      recipe.settings.disabled_rewrites.insert(plan::parse_rewrite(name));
    if (!command_line_recipe_.max_shapes.empty()) recipe.max_shapes = command_line_recipe_.max_shapes;
    if (max_ram_ && max_slowdown_) throw_error("--max-ram and --max-slowdown cannot be combined");
    if (max_ram_ || max_slowdown_) {
      recipe.max_ram_bytes = max_ram_.transform(parse_bytes);
      recipe.settings.max_slowdown = max_slowdown_.transform(parse_fraction);
    }
    recipe.match_overrides.append_range(command_line_recipe_.match_overrides);
    const check::Target target = target_path_.empty() ? check::Target() : check::load_target(target_path_);
    // These are the only ExecuTorch kernels that a rewrite may insert. Forbid each one that the target device lacks.
    for (const std::string_view kernel : {plan::kSliceKernel, plan::kConcatKernel}) {
      if (!check::has_kernel(target, kernel)) recipe.settings.forbidden_kernels.emplace(kernel);
    }
    return recipe;
  }

  /// Prints the state buffer matches. With --json, prints them only if some match is proposed and not accepted.
  /// Called before replanning, so that the matches are printed even if the transformation is rejected.
  void print_matches(const std::vector<plan::StateMatch>& matches, const plan::Recipe& recipe) const {
    if (!program_.json) return fmt::print("{}", format_matches(matches));
    if (plan::count_proposed_matches(matches) > 0 && !recipe.accept_matches)
      fmt::print("{}", serialize_json(report::serialize_unconfirmed_matches(matches)));
  }

  ProgramArguments program_;
  plan::Recipe command_line_recipe_;
  std::vector<std::string> disabled_rewrites_;
  std::optional<std::string> max_ram_, max_slowdown_;
  std::filesystem::path output_path_, target_path_, recipe_input_path_, recipe_output_path_, map_path_,
      etrecord_output_path_;
  bool run_differential_test_ = false;
};

const CommandEntry kReplanEntry(30, "replan", "Write a program that needs less memory",
                                [] { return std::make_unique<ReplanCommand>(); });

}  // namespace
}  // namespace ptescope::app
