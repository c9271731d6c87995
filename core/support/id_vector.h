#pragma once

#include <cstddef>
#include <ranges>
#include <utility>
#include <vector>

namespace ptescope::inline support {

/// Converts a strongly typed ID or an enumerator to its integer index.
template <class Id>
  requires std::is_enum_v<Id>
constexpr std::size_t to_index(Id id) {
  return static_cast<std::size_t>(id);
}

/// A vector that can be subscripted only with the strongly typed index `Id`.
template <class Id, class T>
class IdVector : public std::vector<T> {
  using Base = std::vector<T>;

 public:
  using Base::Base;

  decltype(auto) operator[](Id id) { return Base::operator[](to_index(id)); }
  decltype(auto) operator[](Id id) const { return Base::operator[](to_index(id)); }

  /// Appends `item` and returns its ID.
  Id add(T item) {
    this->push_back(std::move(item));
    return static_cast<Id>(this->size() - 1);
  }

  auto get_ids() const {
    return std::views::iota(std::size_t{0}, this->size()) |
           std::views::transform([](std::size_t index) { return static_cast<Id>(index); });
  }
};

}  // namespace ptescope::inline support
