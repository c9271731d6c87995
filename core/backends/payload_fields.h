#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/format/payload_reader.h"

/// Reads the packed fields and the compile specs of a delegate payload.
namespace ptescope::backends {

/// Reads consecutive little-endian fields that have no padding. A read past the end of `bytes` throws.
class ByteReader {
 public:
  explicit ByteReader(Blob bytes, std::uint64_t offset = 0) : bytes_(std::move(bytes)), offset_(offset) {}

  template <class T>
  T read() {
    const T value = bytes_.read<T>(offset_);
    offset_ += sizeof(T);
    return value;
  }
  Blob read_bytes(std::uint64_t size_bytes);
  /// Reads a 32-bit length, and then that many bytes.
  std::string read_string();
  /// Skips to the next offset that is a multiple of `alignment`.
  void skip_padding(std::uint64_t alignment) { offset_ = align_up(offset_, alignment); }
  bool is_at_end() const { return offset_ == bytes_.size(); }

 private:
  Blob bytes_;
  std::uint64_t offset_;
};

/// Returns the value of the first compile spec named `key`.
std::optional<Blob> find_compile_spec(const format::PayloadSource& source, std::string_view key);
/// Returns an empty string if there is no compile spec named `key`.
std::string get_compile_spec_text(const format::PayloadSource& source, std::string_view key);

/// Adds `key` to `contents.named_data_keys` and returns its data. If `source.store` has no entry for `key`, records
/// `size_bytes` of missing data in `source.store` and returns nullopt.
std::optional<Blob> use_named_data(const format::PayloadSource& source, format::PayloadContents& contents,
                                   const std::string& key, std::uint64_t size_bytes = 0);

}  // namespace ptescope::backends
