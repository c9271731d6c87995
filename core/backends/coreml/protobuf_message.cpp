#include "core/backends/coreml/protobuf_message.h"

#include <protozero/pbf_reader.hpp>

#include "core/support/error.h"

namespace ptescope::backends::coreml {
namespace {

using protozero::pbf_wire_type;

/// Calls `read` for each occurrence of field `number` with `wire_type`. `read` must consume the field.
template <class Read>
void visit_field(std::string_view bytes, int number, pbf_wire_type wire_type, Read read) try {
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next(number, wire_type);) read(reader);
} catch (const protozero::exception& error) {
  throw_error("the Core ML model is corrupt or truncated: {}", error.what());
}

ProtobufMessage read_message(protozero::pbf_reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {{view.data(), view.size()}};
}

}  // namespace

std::optional<ProtobufMessage> ProtobufMessage::find_field(int number) const {
  std::optional<ProtobufMessage> field;
  visit_field(bytes, number, pbf_wire_type::length_delimited, [&](auto& reader) { field = read_message(reader); });
  return field;
}

std::vector<ProtobufMessage> ProtobufMessage::get_repeated_field(int number) const {
  std::vector<ProtobufMessage> items;
  visit_field(bytes, number, pbf_wire_type::length_delimited,
              [&](auto& reader) { items.push_back(read_message(reader)); });
  return items;
}

std::optional<ProtobufMessage> ProtobufMessage::find_map_value(int number, std::string_view key) const {
  std::optional<ProtobufMessage> value;
  for (const ProtobufMessage& entry : get_repeated_field(number)) {
    // A map entry is a message with the key in field 1 and the value in field 2.
    if (entry.get_string(1) == key) value = entry.get_field(2);
  }
  return value;
}

std::int64_t ProtobufMessage::get_integer(int number) const {
  std::int64_t value = 0;
  visit_field(bytes, number, pbf_wire_type::varint, [&](auto& reader) { value = reader.get_int64(); });
  return value;
}

std::vector<std::int64_t> ProtobufMessage::get_integers(int number) const {
  std::vector<std::int64_t> values;
  visit_field(bytes, number, pbf_wire_type::varint, [&](auto& reader) { values.push_back(reader.get_int64()); });
  visit_field(bytes, number, pbf_wire_type::length_delimited, [&](auto& reader) {
    for (const std::int64_t value : reader.get_packed_int64()) values.push_back(value);
  });
  return values;
}

}  // namespace ptescope::backends::coreml
