#include "core/format/flatbuffer_reader.h"

#include "core/program/operands.h"

namespace ptescope::format {

bool has_magic(const Blob& bytes, std::uint64_t offset, std::string_view magic) {
  return bytes.has_range(offset, magic.size()) && bytes.as_string_view().substr(offset, magic.size()) == magic;
}

Blob ensure_aligned(const Blob& bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data()) % 8 == 0 ? bytes : Blob::from_string(bytes.as_string_view());
}

void ReadLimit::consume_bytes(std::uint64_t bytes) {
  if (bytes > remaining_bytes_) throw_error("the decoded content exceeds the limit for a file of this size");
  remaining_bytes_ -= bytes;
}

std::string ReadLimit::read_string(const flatbuffers::String* string) {
  if (!string) return {};
  consume_bytes(string->size());
  return string->str();
}

bool has_field_at_or_after(const void* table, std::size_t field_index) {
  const std::uint8_t* vtable = static_cast<const flatbuffers::Table*>(table)->GetVTable();
  const std::size_t vtable_bytes = flatbuffers::ReadScalar<flatbuffers::voffset_t>(vtable);
  // A vtable with about 100 or more extra entries is assumed to have an extra field. Many tables may share one long
  // vtable, so scanning it for each table would take quadratic time.
  if (vtable_bytes > 2 * (field_index + 100)) return true;
  // A vtable has a 4-byte header and a 2-byte entry per field, which is 0 if the field is absent.
  for (std::size_t offset = 4 + 2 * field_index; offset < vtable_bytes; offset += 2) {
    if (flatbuffers::ReadScalar<flatbuffers::voffset_t>(vtable + offset) != 0) return true;
  }
  return false;
}

Tensor make_validated_tensor(DType dtype, Shape sizes, DimOrder order) {
  constexpr std::size_t kMaxRank = 16;
  constexpr double kMaxElements = 0x1p44;
  if (sizes.size() > kMaxRank) throw_error("tensor rank {} exceeds the limit of {}", sizes.size(), kMaxRank);
  double total_elements = 1;
  for (const std::int64_t size : sizes) {
    total_elements *= static_cast<double>(std::max<std::int64_t>(size, 1));
    if (size < 0 || total_elements > kMaxElements)
      throw_error("a tensor has invalid shape [{}]", fmt::join(sizes, ", "));
  }
  Tensor tensor = Tensor::make_contiguous(dtype, std::move(sizes));
  if (order.empty() || order == tensor.dim_order) return tensor;
  if (order.size() != tensor.sizes.size() || !std::ranges::is_permutation(order, tensor.dim_order)) {
    throw_error("the dim_order of a {} tensor is not a permutation of its dimensions", describe_tensor(tensor));
  }
  tensor.dim_order = std::move(order);
  return tensor;
}

void validate_references(const Method& method) {
  const auto check_index = [&](ValueId id) {
    if (to_index(id) >= method.values.size()) {
      throw_error("value index {} is out of range (count: {})", static_cast<int>(id), method.values.size());
    }
  };
  const auto check_items = [&](const std::vector<ValueId>& items, bool allows_none) {
    for (const ValueId item : items) {
      if (allows_none && item == kNoValue) continue;
      check_index(item);
      // The alternatives of `Value` up to Tensor are Null and the scalar types.
      const bool is_tensor_or_scalar = method.values[item].index() <= Value(Tensor()).index();
      if (!is_tensor_or_scalar)
        throw_error("value {} is an item of a list, but is neither a tensor nor a number", to_index(item));
    }
  };
  for (const Value& value : method.values) {
    if (const auto* int_list = std::get_if<IntList>(&value)) check_items(int_list->items, /*allows_none=*/false);
    if (const auto* tensor_list = std::get_if<TensorList>(&value))
      check_items(tensor_list->items, tensor_list->has_optional_items);
  }
  std::ranges::for_each(method.inputs, check_index);
  std::ranges::for_each(method.outputs, check_index);
  for (const Instruction& instruction : method.instructions) {
    for_each_value(instruction, check_index);
    const DelegateCall* call = instruction.get_delegate_call();
    if (call && to_index(call->delegate) >= method.delegates.size())
      throw_error("delegate index {} is out of range (count: {})", to_index(call->delegate), method.delegates.size());
    const auto* jump = std::get_if<JumpFalseCall>(&instruction.call);
    if (jump && (jump->target < 0 || jump->target > std::ssize(method.instructions))) {
      throw_error("jump target {} is out of range (instruction count: {})", jump->target, method.instructions.size());
    }
  }
}

}  // namespace ptescope::format
