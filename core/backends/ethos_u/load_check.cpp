#include "core/backends/ethos_u/load_check.h"

#include <algorithm>
#include <map>

#include "core/backends/ethos_u/block_stream.h"
#include "core/backends/ethos_u/driver_payload.h"
#include "core/backends/ethos_u/reader.h"
#include "core/support/error.h"
#include "core/support/text.h"

namespace ptescope::backends::ethos_u {
namespace {

constexpr std::uint64_t kScratchAlignment = 16;
/// The block names that ExecuTorch 1.7's runtime accepts. It also accepts any name that starts with one of these.
constexpr std::array kRuntimeBlockNames{"cmd_data",        "weight_data", "scratch_size", "persistent_size",
                                        "persistent_init", "inputs",      "outputs"};

/// A reason why ExecuTorch's runtime rejects, or may reject, a delegate.
struct LoadProblem {
  std::string subject;      ///< Identifies the kind of problem. A method gets one finding per subject.
  std::string description;  ///< Continues "The Ethos-U delegate at #N".
  std::string fix;
  check::Severity severity = check::Severity::Error;
  check::Certainty certainty = check::Certainty::Proved;
};

/// Returns nullopt if there is no block `name`, or if it references named data that is missing.
std::optional<Blob> find_contents(const Program& program, const std::vector<Block>& blocks, std::string_view name) {
  const Block* block = find_block(blocks, name);
  if (!block) return std::nullopt;
  if (!block->is_reference) return block->data;
  const auto entry = program.named_data.find(block->data.as_string_view());
  return entry == program.named_data.end() || entry->second.data.empty() ? std::nullopt
                                                                         : std::optional(entry->second.data);
}

/// Returns the first problem in the blocks of `payload`, if any. Throws an Error if `payload` is corrupt.
std::optional<LoadProblem> find_block_problem(const Program& program, const Blob& payload) {
  const std::vector<Block> blocks = split_blocks(payload);
  const std::optional<Blob> inputs = find_contents(program, blocks, "inputs");
  if (find_block(blocks, "scratch_data") || (inputs && has_legacy_io_records(*inputs))) {
    return LoadProblem{"legacy-format", "has the format of ExecuTorch 0.7 or earlier, which later runtimes reject",
                       "Export again, or use the runtime of the release that exported it.", check::Severity::Warning,
                       check::Certainty::TargetDependent};
  }
  for (const Block& block : blocks) {
    if (std::ranges::any_of(kRuntimeBlockNames, [&](const char* name) { return block.name.starts_with(name); }))
      continue;
    return LoadProblem{"unknown-block", fmt::format("has the block '{}', which ExecuTorch 1.7 rejects", block.name),
                       "Use the runtime of the release that exported it.", check::Severity::Error,
                       check::Certainty::TargetDependent};
  }
  if (const auto commands = find_contents(program, blocks, "cmd_data"); commands && !has_known_driver_format(*commands))
    return LoadProblem{"command-format", "has commands in a format other than COP1 and COP2, so it does not load",
                       "Export again with --cop-format=COP1 or COP2."};
  const std::optional<Blob> size_block = find_contents(program, blocks, "persistent_size");
  const std::uint64_t state_bytes = size_block ? size_block->read<std::uint32_t>(0) : 0;
  if (const auto image = find_contents(program, blocks, "persistent_init"); image && image->size() != state_bytes) {
    return LoadProblem{"persistent-init",
                       fmt::format("initializes {} of state with {}, so it does not load",
                                   format_count(state_bytes, "byte"), format_count(image->size(), "byte")),
                       "Export again."};
  }
  if (!size_block) return std::nullopt;
  return LoadProblem{"persistent-region", "has persistent state, which the runtime's default build rejects",
                     "Build the runtime with ETHOSU_PERSISTENT_REGION.", check::Severity::Note,
                     check::Certainty::TargetDependent};
}

std::optional<LoadProblem> find_payload_problem(const Program& program, const Delegate& delegate) {
  if (delegate.payload.empty()) return std::nullopt;  // `missing-data` reports a truncated file.
  try {
    return find_block_problem(program, delegate.payload);
  } catch (const Error& error) {
    return LoadProblem{"corrupt", fmt::format("does not load, since {}", error.what()), "Export again."};
  }
}

std::optional<LoadProblem> find_scratch_problem(const Delegate& delegate, const DelegateCall& call) {
  if (!delegate.graph || call.scratch.empty()) return std::nullopt;
  const std::uint64_t required_bytes = delegate.graph->arenas.front().bytes;
  const ScratchBuffer& scratch = call.scratch.front();
  if (call.scratch.size() == 1 && scratch.bytes >= required_bytes && scratch.placement.offset % kScratchAlignment == 0)
    return std::nullopt;
  return LoadProblem{
      "planned-scratch",
      fmt::format("fails, since it needs one scratch buffer of {}, aligned to {}. The plan has {}, of {} "
                  "at offset {}",
                  format_count(required_bytes, "byte"), kScratchAlignment, format_count(call.scratch.size(), "buffer"),
                  format_count(scratch.bytes, "byte"), format_thousands(scratch.placement.offset)),
      "Export again, with a memory planner whose alignment is a multiple of 16."};
}

void check_ethos_u_load(const analysis::Analysis& analysis, const check::Target& /*target*/,
                        std::vector<check::Finding>& findings) {
  std::map<std::pair<const std::byte*, std::uint64_t>, std::optional<LoadProblem>> problems_by_payload;
  for (const analysis::MethodAnalysis& method : analysis.methods) {
    std::map<std::string, check::Finding> findings_by_subject;
    for (const analysis::DelegateBoundary& boundary : method.delegate_boundaries) {
      const Delegate& delegate = method.method->delegates[boundary.delegate];
      if (delegate.backend != kBackendId) continue;
      const auto [entry, is_new] = problems_by_payload.try_emplace({delegate.payload.data(), delegate.payload.size()});
      if (is_new) entry->second = find_payload_problem(*analysis.program, delegate);
      const DelegateCall& call = *method.method->instructions[boundary.instruction_index].get_delegate_call();
      for (const std::optional<LoadProblem>& problem : {entry->second, find_scratch_problem(delegate, call)}) {
        if (!problem) continue;
        const check::Finding finding{
            .severity = problem->severity,
            .certainty = problem->certainty,
            .method = method.method->name,
            .subject = problem->subject,
            .message = fmt::format("The Ethos-U delegate at #{} {}.", boundary.instruction_index, problem->description),
            .fix = problem->fix,
            .effect = problem->severity == check::Severity::Note ? check::RuntimeEffect::None
                                                                 : check::RuntimeEffect::FailsToLoad};
        findings_by_subject.try_emplace(problem->subject, finding)
            .first->second.locations.push_back({boundary.instruction_index});
      }
    }
    for (auto& [subject, finding] : findings_by_subject) findings.push_back(std::move(finding));
  }
}

}  // namespace

std::vector<check::Rule> get_rules() {
  return {{"ethos-u-load", "The Ethos-U runtime rejects a payload", check_ethos_u_load, /*can_report_error=*/true,
           /*can_predict_effect=*/true}};
}

}  // namespace ptescope::backends::ethos_u
