#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace ptescope::backends::coreml {

/// A view of a serialized Protocol Buffers message. Each getter takes a field number, scans the message, and
/// throws an Error if the encoding is invalid.
struct ProtobufMessage {
  std::string_view bytes;

  /// Returns a length-delimited field: a message, a string or packed numbers. The last occurrence takes precedence.
  std::optional<ProtobufMessage> find_field(int number) const;
  /// Like `find_field`, but an absent field is empty, which is its default value.
  ProtobufMessage get_field(int number) const { return find_field(number).value_or(ProtobufMessage{}); }
  std::string_view get_string(int number) const { return get_field(number).bytes; }
  std::vector<ProtobufMessage> get_repeated_field(int number) const;
  /// Returns the value for the string `key` in a map field.
  std::optional<ProtobufMessage> find_map_value(int number, std::string_view key) const;

  /// Returns 0 if the field is absent.
  std::int64_t get_integer(int number) const;
  /// Returns a repeated varint field, which may be packed.
  std::vector<std::int64_t> get_integers(int number) const;
};

}  // namespace ptescope::backends::coreml
