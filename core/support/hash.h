#pragma once

#include <cstdint>
#include <string_view>

namespace ptescope::inline support {

/// A 64-bit hash. Collisions are assumed not to occur, so equal hashes are treated as equal inputs.
using Hash64 = std::uint64_t;

Hash64 hash_bytes(std::string_view bytes);

/// Hashes a sequence of integers, enumerators or hashes. The order matters. Recipe files (saved transformation
/// settings) contain these hashes, so the algorithm must not change.
template <class... Integers>
Hash64 combine_hashes(Integers... values) {
  const std::uint64_t words[] = {static_cast<std::uint64_t>(values)...};
  return hash_bytes({reinterpret_cast<const char*>(words), sizeof words});
}

/// Returns the running `hash` extended by `value`, using the SplitMix64 finalizer. Only for hashes that are not saved.
constexpr Hash64 mix_hash(Hash64 hash, std::uint64_t value) {
  const auto mix_bits = [](std::uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  };
  return mix_bits(mix_bits(hash + 0x9e3779b97f4a7c15) ^ value);
}

}  // namespace ptescope::inline support
