#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace ptescope::inline support {

/// A read-only byte range with shared ownership of its storage, such as a mapped file. Copies and slices are cheap.
class Blob {
 public:
  Blob() = default;
  Blob(std::shared_ptr<const void> owner, std::span<const std::byte> bytes) : owner_(std::move(owner)), bytes_(bytes) {}

  template <class T>
  static Blob from_vector(std::vector<T> items) {
    auto owner = std::make_shared<const std::vector<T>>(std::move(items));
    return {owner, std::as_bytes(std::span(*owner))};
  }
  static Blob from_string(std::string_view text) { return from_vector(std::vector<char>(text.begin(), text.end())); }

  const std::byte* data() const { return bytes_.data(); }
  std::uint64_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  std::span<const std::byte> as_bytes() const { return bytes_; }
  std::string_view as_string_view() const { return {reinterpret_cast<const char*>(data()), bytes_.size()}; }

  bool has_range(std::uint64_t offset, std::uint64_t size_bytes) const {
    return offset <= size() && size_bytes <= size() - offset;
  }
  /// Whether `other` is a non-empty slice of this blob, with the same owner.
  bool contains_slice(const Blob& other) const {
    return !other.empty() && owner_ == other.owner_ && other.data() >= data() &&
           has_range(other.data() - data(), other.size());
  }

  /// Throws if [`offset`, `offset + size_bytes`) is out of bounds.
  Blob slice(std::uint64_t offset, std::uint64_t size_bytes) const;

  /// Reads the little-endian value at byte `offset`, which may be unaligned. Throws if it is out of bounds.
  template <class T>
  T read(std::uint64_t offset) const {
    check_range(offset, sizeof(T));
    T value;
    std::memcpy(&value, data() + offset, sizeof(T));
    return value;
  }

 private:
  void check_range(std::uint64_t offset, std::uint64_t size_bytes) const;

  std::shared_ptr<const void> owner_;
  std::span<const std::byte> bytes_;
};

/// Rounds `bytes`, or any other count, up to a multiple of `alignment`, which need not be a power of two.
constexpr std::uint64_t align_up(std::uint64_t bytes, std::uint64_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

}  // namespace ptescope::inline support
