#pragma once

#include <filesystem>
#include <vector>

#include "core/diff/diff.h"
#include "core/partition/partition.h"
#include "core/plan/recipe.h"
#include "core/support/json.h"

/// The `--json` output of `replan`, `pack`, `partition`, `diff` and `report -o`. `trials` is the result of
/// `runtime::serialize_differential_tests`.
namespace ptescope::report {

Json serialize_replan(const plan::RecipeResult& result, Json trials = Json::array());
/// The output of `replan` and `decode` when state sharing is rejected because the user has not confirmed a proposed
/// match between buffers of different methods.
Json serialize_unconfirmed_matches(const std::vector<plan::StateMatch>& matches);
Json serialize_packing(const plan::Packing& packing);
/// `plans` has one entry per method of `analysis`.
Json serialize_partitioning(const analysis::Analysis& analysis, const partition::BackendProfile& profile,
                            const std::vector<partition::MethodPartitioning>& plans, Json trials = Json::array());
Json serialize_diff(const diff::Diff& diff);
/// The output of `report -o`: describes the report file that was written to `path`.
Json serialize_written_report(const std::filesystem::path& path, std::string_view format_name, std::size_t size_bytes);

}  // namespace ptescope::report
