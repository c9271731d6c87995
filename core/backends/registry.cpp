// The list of backends, and the lookup functions through which the other directories use them.

#include <algorithm>
#include <array>

#include "core/backends/backend.h"
#include "core/backends/native/reader.h"
#include "core/backends/payload_bounds.h"
#include "core/check/check.h"
#include "core/check/exporter_constraints.h"
#include "core/check/payload_violation.h"
#include "core/ops/operator_table.h"
#include "core/partition/payload_writer.h"
#include "core/plan/repartitioner.h"
#include "core/runtime/lowering/lowering.h"

// One line per subdirectory, in the order in which the profiles are listed.
// clang-format off
#define PTESCOPE_FOR_EACH_BACKEND(X) \
  X(cadence) \
  X(coreai) \
  X(coreml) \
  X(cortex_m) \
  X(cpu) \
  X(cuda) \
  X(enn) \
  X(espnn) \
  X(ethos_u) \
  X(metal) \
  X(mlx) \
  X(mps) \
  X(native) \
  X(neuropilot) \
  X(neutron) \
  X(openvino) \
  X(qnn) \
  X(tosa) \
  X(vgf) \
  X(vulkan) \
  X(xnnpack)
// clang-format on

namespace ptescope::backends {

#define PTESCOPE_DECLARE_BACKEND(name) \
  namespace name {                     \
  extern const Backend kBackend;       \
  }
PTESCOPE_FOR_EACH_BACKEND(PTESCOPE_DECLARE_BACKEND)

namespace {

#define PTESCOPE_BACKEND_ADDRESS(name) &name::kBackend,
constexpr std::array kBackends{PTESCOPE_FOR_EACH_BACKEND(PTESCOPE_BACKEND_ADDRESS)};

/// For an unknown `id`, returns a `Backend` whose members all have their default values.
const Backend& get_backend(std::string_view id) {
  static constexpr Backend kUnknownBackend{};
  const auto it = std::ranges::find(kBackends, id, &Backend::id);
  return it == kBackends.end() ? kUnknownBackend : **it;
}

}  // namespace
}  // namespace ptescope::backends

namespace ptescope {

const BackendTraits& program::get_backend_traits(std::string_view backend_id) {
  return backends::get_backend(backend_id).traits;
}

void ops::add_backend_operators(OperatorTable& table) {
  for (const backends::Backend* backend : backends::kBackends) {
    if (backend->add_operators) backend->add_operators(table);
  }
}

std::vector<runtime::Lowering> runtime::get_backend_lowerings() {
  std::vector<Lowering> lowerings;
  for (const backends::Backend* backend : backends::kBackends) {
    if (backend->get_runtime_lowerings) lowerings.append_range(backend->get_runtime_lowerings());
  }
  return lowerings;
}

format::PayloadReader* format::find_payload_reader(std::string_view backend_id) {
  return backends::get_backend(backend_id).read_payload;
}

std::vector<Method> format::read_package_methods(const PayloadSource& source) {
  return backends::native::read_package_methods(source);
}

void format::infer_payload_bounds(Method& caller, ReadLimit& read_limit) {
  backends::propagate_argument_bounds(caller, read_limit);
}

const plan::Repartitioner* plan::find_repartitioner(std::string_view backend_id) {
  return backends::get_backend(backend_id).repartitioner;
}

const partition::PayloadWriter* partition::find_payload_writer(std::string_view backend_id) {
  return backends::get_backend(backend_id).writer;
}

std::vector<std::string_view> partition::get_builtin_profile_sources() {
  std::vector<std::string_view> sources;
  for (const backends::Backend* backend : backends::kBackends) {
    for (const std::string_view source : {backend->profile_json, backend->variant_profile_json}) {
      if (!source.empty()) sources.push_back(source);
    }
  }
  return sources;
}

check::PayloadValidator* check::find_payload_validator(std::string_view backend_id) {
  return backends::get_backend(backend_id).validate_payload;
}

const check::ExporterConstraints* check::find_exporter_constraints(std::string_view backend_id) {
  return backends::get_backend(backend_id).exporter_constraints;
}

std::vector<check::Rule> check::get_backend_rules() {
  std::vector<Rule> rules;
  for (const backends::Backend* backend : backends::kBackends) {
    if (backend->get_rules) rules.append_range(backend->get_rules());
  }
  return rules;
}

}  // namespace ptescope
