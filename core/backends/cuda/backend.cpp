#include "core/backends/backend.h"

#include <algorithm>
#include <map>

#include "core/backends/aoti_payload.h"
#include "core/backends/payload_fields.h"
#include "core/format/data_store.h"
#include "core/format/flatbuffer_reader.h"
#include "core/support/text.h"

namespace ptescope::backends::cuda {
namespace {

constexpr std::string_view kMagicPrefix = "ETCUDAFQN";

/// One compiled library. A compute capability is stored as 10 * major + minor (86 for 8.6), or as 0 if there is none.
struct LibraryVariant {
  int target_sm = 0;              ///< The compute capability of the library's GPU machine code.
  int ptx_compute = 0;            ///< The compute capability of its PTX, which also runs on later GPUs.
  bool is_fallback_only = false;  ///< Whether the library is selected only for its PTX, never by `target_sm`.
  std::string key = {};           ///< The named-data key of the library.
};

int read_compute_capability(ByteReader& reader) {
  constexpr std::uint32_t kMaxComputeCapability = 10'000;
  const auto capability = reader.read<std::uint32_t>();
  if (capability > kMaxComputeCapability) throw_error("compute capability {} is out of range", capability);
  return static_cast<int>(capability);
}

std::vector<LibraryVariant> read_variants(ByteReader& reader) {
  const char version = reader.read<char>();
  // ExecuTorch 1.5 wrote version 3, with one library and no target. Version 0 is newer, despite its number.
  if (version == '3') return {{.key = reader.read_string()}};
  if (version != '0') throw_error("the weight table has the unknown version '{}'", version);
  constexpr std::uint32_t kMaxVariantCount = 256;
  const auto count = reader.read<std::uint32_t>();
  if (count == 0 || count > kMaxVariantCount)
    throw_error("library count {} is not between 1 and {}", count, kMaxVariantCount);
  std::vector<LibraryVariant> variants(count);
  for (LibraryVariant& variant : variants) {
    variant.target_sm = read_compute_capability(reader);
    variant.ptx_compute = read_compute_capability(reader);
    const auto flags = reader.read<std::uint32_t>();
    if (flags > 1) throw_error("a library has the unknown flags {:#x}", flags);
    variant.is_fallback_only = flags == 1;
    variant.key = reader.read_string();
  }
  return variants;
}

/// Sets `summary.target` and the GPU requirements. ExecuTorch selects the library whose `target_sm` equals the GPU's
/// compute capability. If there is none, it uses the PTX of a fallback library, or of the only library.
void set_target(const std::vector<LibraryVariant>& variants, PayloadSummary& summary) {
  DeviceRequirements& requirements = summary.requirements;
  std::vector<std::string> target_names;
  for (const LibraryVariant& variant : variants) {
    if (variant.target_sm != 0 && !variant.is_fallback_only) {
      requirements.gpu_architectures.push_back(variant.target_sm);
      target_names.push_back(fmt::format("sm_{}", variant.target_sm));
    }
    if (variant.ptx_compute != 0 && (variant.is_fallback_only || variants.size() == 1)) {
      requirements.min_gpu_architecture =
          std::min(variant.ptx_compute, requirements.min_gpu_architecture.value_or(variant.ptx_compute));
    }
  }
  if (requirements.min_gpu_architecture)
    target_names.push_back(fmt::format("PTX for sm_{} or later", *requirements.min_gpu_architecture));
  summary.target = fmt::format("{}", fmt::join(target_names, ", "));
}

/// An entry of the weight table: a strided view of a storage, which is named data.
struct WeightEntry {
  Tensor tensor;
  std::string storage_key;
  std::uint64_t storage_bytes = 0;
  /// The offset of `tensor` in the storage. Nullopt if the view is not dense, or if its offset in elements exceeds
  /// `storage_bytes`.
  std::optional<std::uint64_t> dense_offset_bytes;
};

WeightEntry read_weight_entry(ByteReader& reader) {
  WeightEntry entry;
  std::string name = reader.read_string();
  entry.storage_key = reader.read_string();
  entry.storage_bytes = reader.read<std::uint64_t>();
  if (entry.storage_bytes > format::kMaxArenaBytes)
    throw_error("the storage size of {}, {} bytes, is out of range", name, entry.storage_bytes);
  const DType dtype = decode_dtype(reader.read<std::int32_t>());
  const auto device_type = static_cast<std::int8_t>(reader.read<std::int32_t>());
  const auto element_offset = reader.read<std::uint64_t>();
  const auto rank = reader.read<std::uint32_t>();
  Shape sizes, strides;
  for (std::uint32_t dim = 0; dim < rank; ++dim) sizes.push_back(reader.read<std::int64_t>());
  for (std::uint32_t dim = 0; dim < rank; ++dim) strides.push_back(reader.read<std::int64_t>());

  Tensor& tensor = entry.tensor = format::make_validated_tensor(dtype, std::move(sizes));
  tensor.name = std::move(name);
  tensor.device.type = device_type;
  tensor.source = DataSource::External;
  std::ranges::stable_sort(tensor.dim_order, std::greater(), [&](std::uint8_t dim) { return strides[dim]; });
  const Shape dense_strides = compute_dense_strides(tensor.sizes, tensor.dim_order);
  const auto is_dense = [&](std::uint8_t dim) { return tensor.sizes[dim] == 1 || strides[dim] == dense_strides[dim]; };
  if (std::ranges::all_of(tensor.dim_order, is_dense) && element_offset <= entry.storage_bytes)
    entry.dense_offset_bytes = element_offset * get_element_bytes(dtype);
  return entry;
}

void add_weights(const format::PayloadSource& source, std::vector<WeightEntry> entries,
                 format::PayloadContents& contents) {
  std::map<std::string, const NamedData*> storages;
  std::uint64_t total_bytes = 0;
  for (WeightEntry& entry : entries) {
    // This prefix marks a KV cache that the LLM runner allocates. It is not a weight, and no file has its bytes.
    if (entry.tensor.name.starts_with("__et_offgraph_kv_")) continue;
    const auto [storage, is_new] = storages.try_emplace(entry.storage_key);
    if (is_new) {
      storage->second = source.store.resolve_sized_data(source.method_name, entry.storage_key, entry.storage_bytes);
      contents.named_data_keys.push_back(entry.storage_key);
      total_bytes = std::min(total_bytes + entry.storage_bytes, format::kMaxArenaBytes);
    }
    Tensor& tensor = contents.summary->weights.emplace_back(std::move(entry.tensor));
    const NamedData* data = storage->second;
    if (data && !data->is_external) tensor.source = DataSource::Embedded;
    if (data && entry.dense_offset_bytes && data->data.has_range(*entry.dense_offset_bytes, tensor.get_size_bytes()))
      tensor.data = data->data.slice(*entry.dense_offset_bytes, tensor.get_size_bytes());
  }
  contents.summary->weight_bytes = total_bytes;
}

format::PayloadContents read_payload(const format::PayloadSource& source) {
  if (!format::has_magic(source.bytes, 0, kMagicPrefix)) return read_aoti_payload(source).contents;
  source.read_limit.consume_bytes(source.bytes.size());
  ByteReader reader(source.bytes, kMagicPrefix.size());
  const std::vector<LibraryVariant> variants = read_variants(reader);
  std::vector<WeightEntry> entries;
  for (auto count = reader.read<std::uint32_t>(); count > 0; --count) entries.push_back(read_weight_entry(reader));
  if (!reader.is_at_end()) throw_error("unknown data follows the weight table");

  format::PayloadContents contents{.summary = PayloadSummary()};
  set_target(variants, *contents.summary);
  std::uint64_t code_bytes = 0;
  for (const LibraryVariant& variant : variants)
    code_bytes += use_named_data(source, contents, variant.key).value_or(Blob()).size();
  if (code_bytes > 0) {
    contents.summary->properties.push_back(
        {"Native code", format_bytes(code_bytes) + " in " + format_count(variants.size(), "library", "libraries")});
  }
  add_weights(source, std::move(entries), contents);
  return contents;
}

}  // namespace

extern const Backend kBackend{.id = "CudaBackend", .read_payload = read_payload};

}  // namespace ptescope::backends::cuda
