#include "core/check/target.h"

#include <algorithm>

#include "core/check/device.h"
#include "core/ops/operator_def.h"
#include "core/support/error.h"
#include "core/support/json.h"
#include "core/support/text.h"

namespace ptescope::check {
namespace {

/// Whether `entry` of a target's kernel list names a library that includes `library`.
bool includes_library(std::string_view entry, ops::KernelLibrary library) {
  switch (library) {
    case ops::KernelLibrary::Portable:
      return entry == "portable" || entry == "optimized";
    case ops::KernelLibrary::Optimized:
      return entry == "optimized";
    case ops::KernelLibrary::Quantized:
      return entry == "quantized";
    case ops::KernelLibrary::Llm:
      return entry == "llm";
    case ops::KernelLibrary::CortexM:
      return entry == "cortex-m";
    case ops::KernelLibrary::Cadence:
      return entry == "cadence";
    case ops::KernelLibrary::None:
    case ops::KernelLibrary::Runtime:
      return false;
  }
  std::unreachable();
}

/// Whether an entry of `kernels` (see `Target::kernels`) covers `op`. Operators that are built into the ExecuTorch
/// runtime are always linked.
bool is_linked(const Operator& op, const std::set<std::string>& kernels) {
  const ops::KernelLibrary library = ops::get_def(op).library;
  return library == ops::KernelLibrary::Runtime || std::ranges::any_of(kernels, [&](std::string_view entry) {
           return includes_library(entry, library) || entry == op.name || entry == op.get_full_name() ||
                  (entry.ends_with('*') && op.get_full_name().starts_with(entry.substr(0, entry.size() - 1)));
         });
}

/// Sets the field of `target` that the profile key `key` names. Throws if `key` is unknown or `value` is invalid.
void read_target_key(const std::string& key, const Json& value, Target& target) {
  const auto get_quantity_text = [&] {
    return value.is_string() ? value.get<std::string>() : value.is_number() ? value.dump() : "";
  };
  if (key == "version") {
    if (value != 1) throw_error("unsupported version; expected 1");
  } else if (key == "name") {
    target.name = value.get<std::string>();
  } else if (key == "kernels") {
    target.kernels = value.get<std::set<std::string>>();
  } else if (key == "backends") {
    target.backends = value.get<std::set<std::string>>();
  } else if (key == "dtypes") {
    target.dtypes = value.get<std::set<std::string>>();
  } else if (key == "texture_limits") {
    target.texture_limits = value.get<std::array<std::int64_t, 3>>();
  } else if (key == "chip") {
    target.chip = value.get<std::string>();
  } else if (key == "npu") {
    target.npu = value.get<std::string>();
  } else if (key == "os") {
    target.os = value.get<std::string>();
    parse_os(*target.os);  // Throws if it is malformed.
  } else if (key == "gpu") {
    target.gpu = value.get<std::string>();
    parse_gpu_architecture(*target.gpu);  // Throws if it is malformed.
  } else if (key == "runtime_version") {
    target.runtime_version = value.get<std::string>();
    parse_runtime_version(*target.runtime_version);  // Throws if it is malformed.
  } else if (key == "max_ram") {
    target.budgets.max_ram_bytes = parse_bytes(get_quantity_text());
  } else if (key == "max_arena") {
    target.budgets.max_arena_bytes = parse_bytes(get_quantity_text());
  } else if (key == "max_file") {
    target.budgets.max_file_bytes = parse_bytes(get_quantity_text());
  } else if (key == "min_delegated") {
    target.budgets.min_delegated_fraction = parse_fraction(get_quantity_text());
  } else {
    throw_error(
        "unknown key; the keys are version, name, kernels, backends, dtypes, texture_limits, chip, npu, os, gpu, "
        "runtime_version, max_ram, max_arena, max_file and min_delegated");
  }
}

}  // namespace

bool has_kernel(const Target& target, std::string_view name) {
  const Operator op = ops::make_operator(name);
  return target.kernels ? is_linked(op, *target.kernels) : ops::is_stock_library(ops::get_def(op).library);
}

Target load_target(const std::filesystem::path& path) {
  const Json profile = read_json(path);
  if (!profile.is_object())
    throw_error("{} is not a target profile: expected a JSON object, got {}", path.string(), profile.type_name());
  Target target{path.stem().string()};
  for (const auto& [key, value] : profile.items()) {
    try {
      read_target_key(key, value, target);
    } catch (const Json::exception&) {
      throw_error("{}: \"{}\" has the wrong type", path.string(), key);
    } catch (const Error& error) {
      throw_error("{}: \"{}\": {}", path.string(), key, error.what());
    }
  }
  return target;
}

}  // namespace ptescope::check
