#include "core/backends/backend.h"

#include "core/backends/xnnpack/exporter_constraints.h"
#include "core/backends/xnnpack/memory.h"
#include "core/backends/xnnpack/operators.h"
#include "core/backends/xnnpack/reader.h"
#include "core/backends/xnnpack/repartition/repartition.h"
#include "core/backends/xnnpack/runtime_lowerings.h"
#include "core/backends/xnnpack/validation/validate.h"
#include "core/backends/xnnpack/writer.h"

namespace ptescope::backends::xnnpack {

constexpr char kProfileJson[] = {
#embed "profile.json"
};

extern constexpr Backend kBackend{
    .id = kBackendId,
    .profile_json = {kProfileJson, sizeof(kProfileJson)},
    .traits = {.overread_bytes = 64,
               .shares_workspace = true,
               .color = BackendColor::Teal,
               .estimate_payload_memory = estimate_memory},
    .add_operators = add_operators,
    .get_runtime_lowerings = lowerings::get_runtime_lowerings,
    .read_payload = read_payload,
    .writer = &kWriter,
    .repartitioner = &repartition::kRepartitioner,
    .exporter_constraints = &kExporterConstraints,
    .validate_payload = validate_payload,
};

}  // namespace ptescope::backends::xnnpack
