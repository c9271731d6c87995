#include "core/backends/qnn/compile_options.h"

#include <array>

#include <schema/qnn_options_generated.h>

#include "core/backends/payload_fields.h"
#include "core/format/flatbuffer_reader.h"
#include "core/support/text.h"

namespace ptescope::backends::qnn {
namespace {

/// Values of the compile spec's fields `backend_type` and `precision`.
constexpr int kHtpBackendType = 2, kQuantizedPrecision = 0;

/// Adds the options of the Hexagon Tensor Processor (HTP). VTCM is its vector tightly coupled memory.
void add_htp_options(const qnn_options::QnnExecuTorchOptions& root, CompileOptions& options) {
  const qnn_options::HtpInfo* info = root.soc_info() ? root.soc_info()->htp_info() : nullptr;
  if (info && !options.is_multi_chip) {
    options.htp_architecture = info->htp_arch();
    options.properties.push_back({"VTCM", fmt::format("{} MiB", info->vtcm_size_in_mb())});
  }
  const qnn_options::QnnExecuTorchHtpBackendOptions* htp_options = root.backend_options()->htp_options();
  if (!htp_options) return;
  options.properties.push_back(
      {"Precision", htp_options->precision() == kQuantizedPrecision ? "quantized" : "float16"});
  if (htp_options->max_sf_buf_size() > 0)
    options.properties.push_back({"Spill-fill buffer", format_bytes(htp_options->max_sf_buf_size())});
}

}  // namespace

CompileOptions read_compile_options(const format::PayloadSource& source) {
  const std::optional<Blob> spec = find_compile_spec(source, "qnn_compile_spec");
  if (!spec) return {};
  const Blob flatbuffer = format::ensure_aligned(*spec);
  const auto& root = source.read_limit.verify_root<qnn_options::QnnExecuTorchOptions>(flatbuffer, "qnn_compile_spec");
  CompileOptions options;
  if (root.target_options()) {
    for (const qnn_options::QnnExecuTorchTarget& target : format::iterate_tables(root.target_options()->targets()))
      options.soc_models.push_back(format::require_table(target.soc_info(), "the chip of a target").soc_model());
  }
  options.is_multi_chip = !options.soc_models.empty();
  if (!options.is_multi_chip && root.soc_info() && root.soc_info()->soc_model() != 0)
    options.soc_models = {root.soc_info()->soc_model()};

  constexpr std::array kProcessorNames{"GPU", "HTP", "DSP", "LPAI"};  // For the backend types 1 to 4.
  const int backend_type = root.backend_options() ? root.backend_options()->backend_type() : 0;
  if (backend_type >= 1 && backend_type <= std::ssize(kProcessorNames))
    options.properties.push_back({"Processor", kProcessorNames[backend_type - 1]});
  if (backend_type == kHtpBackendType) add_htp_options(root, options);
  return options;
}

std::string_view get_chip_name(int soc_model) {
  static constexpr auto kChips = std::to_array<std::pair<int, std::string_view>>(
      {{30, "SM8350"},   {36, "SM8450"},   {39, "SA8295"},   {42, "SM8475"},   {43, "SM8550"},
       {45, "SXR1230P"}, {46, "SSG2115P"}, {52, "SA8255"},   {53, "SXR2230P"}, {57, "SM8650"},
       {58, "SSG2125P"}, {60, "SC8380XP"}, {62, "SA8540"},   {68, "SM8635"},   {69, "SM8750"},
       {70, "SM7675"},   {72, "SA8797"},   {75, "SXR2330P"}, {77, "QCS9100"},  {87, "SM8850"},
       {88, "SC8480XP"}, {93, "QCM6490"},  {95, "SAR2230P"}, {96, "SW6100"},   {97, "SM8845"}});
  for (const auto& [model, name] : kChips) {
    if (model == soc_model) return name;
  }
  return {};
}

}  // namespace ptescope::backends::qnn
