#pragma once

#include <string>
#include <vector>

#include "core/format/data_store.h"
#include "core/format/flatbuffer_reader.h"
#include "core/format/payload_reader.h"

namespace ptescope::backends {

/// The parts of a payload in the container format of `FlatbufferPayload`.
struct PayloadSections {
  Blob flatbuffer;     ///< Aligned to 8 bytes, and not verified.
  Blob constant_data;  ///< The bytes that the offsets of constants refer to. Empty if the payload has no such section.
};
/// A `payload` without `header_magic` is a bare flatbuffer. Throws if the header gives a range outside `payload`.
PayloadSections split_payload(const Blob& payload, std::string_view header_magic);

/// A delegate payload in the container format that XNNPACK and Vulkan share: header, flatbuffer and constant data.
class FlatbufferPayload {
 public:
  /// A payload without `header_magic` is read as a bare flatbuffer.
  FlatbufferPayload(const format::PayloadSource& source, std::string_view header_magic);

  /// Sets the data and the source of `tensor` from `constant`, which is a range of the payload's constant data or a
  /// reference to named data. The key of a reference becomes `tensor.data_key`, and is added to `named_data_keys`.
  template <class Constant>
  void attach_constant(Tensor& tensor, const Constant& constant) {
    const std::string key = read_limit.read_string(constant.named_key());
    tensor.source = DataSource::Embedded;
    if (key.empty() || constant.offset() != kNamedDataOffset) {
      tensor.data = constant_data_.slice(constant.offset(), tensor.get_size_bytes());
      return;
    }
    named_data_keys.push_back(key);
    tensor.data_key = std::make_shared<const std::string>(key);
    const NamedData* entry = store_.resolve_delegate_data(method_name_, key, tensor.get_size_bytes());
    if (!entry || entry->is_external) tensor.source = DataSource::External;
    // A truncated segment is already recorded as missing data.
    if (entry && !entry->data.empty()) tensor.data = entry->data.slice(0, tensor.get_size_bytes());
  }

  format::ReadLimit& read_limit;
  Blob flatbuffer;
  std::vector<std::string> named_data_keys;

 private:
  /// The `offset` of a constant that is stored as named data.
  static constexpr std::uint64_t kNamedDataOffset = ~std::uint64_t{0};

  format::DataStore& store_;
  std::string method_name_;
  Blob constant_data_;
};

/// Finds or adds an operator named `full_name` that has no `OperatorSpec`, even if the operator table has that name.
OperatorId get_or_add_opaque_operator(Method& method, std::string_view full_name);

/// Adds an Int value for each of `integers` and an IntList of those values. Returns the id of the list.
ValueId add_int_list(Method& method, const std::vector<std::int64_t>& integers);

}  // namespace ptescope::backends
