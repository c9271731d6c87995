#include "core/runtime/vulkan/shader_cache.h"

#include <cstdlib>
#include <filesystem>

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>
#include <xxhash.h>

#include "core/support/error.h"
#include "core/support/files.h"

namespace ptescope::runtime {
namespace {

constexpr char kPrelude[] = {
#embed "../codegen/prelude.glsl"
    , 0};

constexpr char kAccurateFunctions[] = {
#embed "../codegen/accurate.glsl"
    , 0};

/// Returns the GLSL text of the functions that `source` may call: prelude.glsl, then accurate.glsl once for float and
/// once for double. Omits accurate.glsl if `source` does not use it, which saves parsing time.
std::string build_prelude(std::string_view source) {
  if (!source.contains("accurate_")) return kPrelude;
  return fmt::format(
      "{0}#define REAL float\n#define PAIR vec2\n#define MAX_EXPONENT 200.0\n{1}"
      "#define REAL double\n#define PAIR dvec2\n#define MAX_EXPONENT 1500.0lf\n{1}",
      kPrelude, kAccurateFunctions);
}

std::filesystem::path get_cache_entry_path(std::string_view key) {
  const std::filesystem::path xdg_cache_home = std::getenv("XDG_CACHE_HOME") ? std::getenv("XDG_CACHE_HOME") : "";
  const char* home = std::getenv("HOME");
  if (!xdg_cache_home.is_absolute() && !home)
    throw_error("no cache directory: XDG_CACHE_HOME is not an absolute path and HOME is not set");
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return (xdg_cache_home.is_absolute() ? xdg_cache_home : std::filesystem::path(home) / ".cache") / "ptescope" /
         "shaders-1" / fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::uint64_t compute_checksum(const Blob& bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace

// Drivers do not validate SPIR-V or cache data, so each entry starts with a checksum of its payload.
Blob read_cache_entry(std::string_view key) try {
  const Blob entry = map_file(get_cache_entry_path(key));
  const auto expected_checksum = entry.read<std::uint64_t>(0);
  const Blob bytes = entry.slice(sizeof(expected_checksum), entry.size() - sizeof(expected_checksum));
  return compute_checksum(bytes) == expected_checksum ? bytes : Blob();
} catch (const std::runtime_error&) {
  return {};
}

void write_cache_entry(std::string_view key, const Blob& bytes) try {
  const std::filesystem::path path = get_cache_entry_path(key);
  std::filesystem::create_directories(path.parent_path());
  write_file(path, std::array{Blob::from_vector(std::vector{compute_checksum(bytes)}), bytes});
} catch (const std::runtime_error&) {
  return;
}

std::vector<std::uint32_t> compile_shader(std::string_view source) {
  const std::string full_source = build_prelude(source) + std::string(source);
  if (const Blob cached = read_cache_entry(full_source); !cached.empty()) {
    std::vector<std::uint32_t> words(cached.size() / sizeof(std::uint32_t));
    std::memcpy(words.data(), cached.data(), words.size() * sizeof(std::uint32_t));
    return words;
  }
  [[maybe_unused]] static const bool is_initialized = glslang::InitializeProcess();
  glslang::TShader shader(EShLangCompute);
  const char* const text_pointer = full_source.c_str();
  shader.setStrings(&text_pointer, 1);
  // 100 is the version of the Vulkan GLSL dialect (GL_KHR_vulkan_glsl), not the GLSL language version.
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_1);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_3);
  glslang::TProgram program;
  program.addShader(&shader);
  if (!shader.parse(GetDefaultResources(), /*defaultVersion=*/450, /*forwardCompatible=*/false, EShMsgDefault) ||
      !program.link(EShMsgDefault)) {
    const std::string_view log = shader.getInfoLog();
    throw_error("GLSL compilation failed for the generated shader: {}", log.substr(0, log.find('\n')));
  }
  std::vector<std::uint32_t> words;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), words);
  write_cache_entry(full_source, Blob::from_vector(words));
  return words;
}

}  // namespace ptescope::runtime
