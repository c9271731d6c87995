#include "core/backends/backend.h"

#include "core/backends/mlx/operators.h"
#include "core/backends/mlx/reader.h"
#include "core/backends/mlx/runtime_lowerings.h"

namespace ptescope::backends::mlx {

constexpr char kProfileJson[] = {
#embed "profile.json"
};

extern constexpr Backend kBackend{
    .id = "MLXBackend",
    .profile_json = {kProfileJson, sizeof(kProfileJson)},
    .traits = {.shares_workspace = true, .reads_weights_in_place = true},
    .add_operators = add_operators,
    .get_runtime_lowerings = lowerings::get_runtime_lowerings,
    .read_payload = read_payload,
};

}  // namespace ptescope::backends::mlx
