#include "core/format/npy.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/format/flatbuffer_reader.h"
#include "core/program/constant_data.h"
#include "core/support/error.h"
#include "core/support/files.h"

namespace ptescope::format {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
/// NumPy's type codes, each a kind and an element size in bytes, and their dtypes.
constexpr std::array<std::pair<std::string_view, DType>, 14> kNpyTypes{{
    {"b1", DType::Bool},
    {"u1", DType::UInt8},
    {"i1", DType::Int8},
    {"i2", DType::Int16},
    {"i4", DType::Int32},
    {"i8", DType::Int64},
    {"u2", DType::UInt16},
    {"u4", DType::UInt32},
    {"u8", DType::UInt64},
    {"f2", DType::Float16},
    {"f4", DType::Float32},
    {"f8", DType::Float64},
    {"c8", DType::Complex64},
    {"c16", DType::Complex128},
}};

/// Returns the rest of `header`, a Python dict literal, from the value for `key` onward, without an opening quote.
/// Throws if `key` is absent.
std::string_view find_header_value(std::string_view header, std::string_view key) {
  const std::size_t start = header.find_first_not_of(" :'\"", std::min(header.find(key), header.size()) + key.size());
  if (start == std::string_view::npos) throw_error("the header has no '{}' key", key);
  return header.substr(start);
}

Shape parse_header_shape(std::string_view text) {
  if (!text.starts_with('(')) throw_error("the shape in the header is not a tuple");
  Shape sizes;
  text = text.substr(0, text.find(')'));
  // Python 2 writes a long integer with the suffix L.
  for (std::size_t position = 0; (position = text.find_first_not_of("(, L", position)) != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(text.data() + position, text.data() + text.size(), sizes.emplace_back());
    if (error != std::errc() || sizes.back() < 0 || sizes.size() > 64)
      throw_error("the shape in the header is not a tuple of at most 64 non-negative integers");
    position = end - text.data();
  }
  return sizes;
}

Array parse_npy(const Blob& file) {
  if (!file.as_string_view().starts_with(kNpyMagic) || file.size() < 12) throw_error("the file is not a .npy file");
  // The magic is followed by the version (bytes 6 and 7) and the header length, which has 2 bytes in version 1, else 4.
  const bool is_version_1 = file.read<std::uint8_t>(6) == 1;
  const std::uint64_t header_offset = is_version_1 ? 10 : 12;
  const std::uint64_t header_bytes = is_version_1 ? file.read<std::uint16_t>(8) : file.read<std::uint32_t>(8);
  if (!file.has_range(header_offset, header_bytes)) throw_error("the file is truncated inside its header");
  const std::string_view header = file.as_string_view().substr(header_offset, header_bytes);

  // `descr` is a byte order character followed by a type code, such as "<f4".
  std::string_view descr = find_header_value(header, "descr");
  descr = descr.substr(0, descr.find_first_of("'\""));
  const auto type_entry = std::ranges::find(kNpyTypes, descr.substr(1), [](const auto& entry) { return entry.first; });
  if (type_entry == kNpyTypes.end()) throw_error("the dtype is not a supported numeric type");
  const Shape sizes = parse_header_shape(find_header_value(header, "shape"));
  double data_bytes = get_element_bytes(type_entry->second);
  for (const std::int64_t size : sizes) data_bytes *= size;
  if (!(data_bytes <= file.size() - header_offset - header_bytes))
    throw_error("the file has fewer elements than its shape [{}] requires", fmt::join(sizes, ", "));

  Blob data = file.slice(header_offset + header_bytes, data_bytes);
  if (descr.starts_with('>')) {  // Big-endian. The two components of a complex number are swapped separately.
    std::vector<std::byte> swapped(data.as_bytes().begin(), data.as_bytes().end());
    const std::size_t component_bytes = get_element_bytes(type_entry->second) / (descr[1] == 'c' ? 2 : 1);
    for (auto it = swapped.begin(); it != swapped.end(); it += component_bytes) std::reverse(it, it + component_bytes);
    data = Blob::from_vector(std::move(swapped));
  }
  Tensor tensor = make_validated_tensor(type_entry->second, sizes);
  tensor.source = DataSource::External;
  tensor.data = data;
  if (find_header_value(header, "fortran_order").starts_with("True")) std::ranges::reverse(tensor.dim_order);
  return read_tensor_values(tensor);
}

}  // namespace

Array read_npy(const std::filesystem::path& path) {
  const Blob file = map_file(path);
  try {
    return parse_npy(file);
  } catch (const Error& error) {
    throw_error("cannot read {}: {}", path.string(), error.what());
  }
}

void write_npy(const std::filesystem::path& path, const Array& array) {
  if (array.dtype == DType::BFloat16) {
    std::vector<float> float_values(get_element_count(array.sizes));
    for (std::size_t index = 0; index < float_values.size(); ++index) float_values[index] = array.get_element(index);
    return write_npy(path, {DType::Float32, array.sizes, Blob::from_vector(std::move(float_values))});
  }
  const auto type_entry = std::ranges::find(kNpyTypes, array.dtype, [](const auto& entry) { return entry.second; });
  if (type_entry == kNpyTypes.end())
    throw_error("the .npy format does not support dtype {}", get_dtype_name(array.dtype));
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   get_element_bytes(array.dtype) == 1 ? '|' : '<', type_entry->first,
                                   fmt::join(array.sizes, ", "), array.sizes.size() == 1 ? "," : "");
  // Pad `header` so that the data starts at a multiple of 64 bytes. The magic string, version, header length and final
  // newline take 11 bytes.
  header.resize(align_up(header.size() + 11, 64) - 11, ' ');
  header += '\n';
  const std::string preamble = fmt::format("{}\x01{}{:c}{:c}{}", kNpyMagic, '\0', static_cast<char>(header.size()),
                                           static_cast<char>(header.size() >> 8), header);
  write_file(path, std::array{Blob::from_string(preamble), array.data});
}

}  // namespace ptescope::format
