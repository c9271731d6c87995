#include "core/backends/mlx/node.h"

#include <schema/mlx_generated.h>

namespace ptescope::backends::mlx {
namespace {

Slot get_slot(const mlx_delegate::Tid* tid) {
  return {/*is_tensor=*/true, format::require_table(tid, "a tensor operand").idx()};
}
Slot get_slot(const mlx_delegate::Vid* vid) {
  return {/*is_tensor=*/false, format::require_table(vid, "a scalar operand").idx()};
}

Operand get_operand(const mlx_delegate::IntOrVid& source) {
  return source.is_vid() ? Operand(get_slot(source.vid())) : source.literal();
}

Operand get_operand(const mlx_delegate::FloatOrVid& source) {
  return source.is_vid() ? Operand(get_slot(source.vid())) : source.literal();
}

Operand get_operand(const mlx_delegate::VidOrTid& source) {
  return source.is_vid() ? get_slot(source.vid()) : get_slot(source.tid());
}

/// `kind` is 0 for a literal, 1 for a Vid and 2 for a Tid.
Operand get_operand(const mlx_delegate::IntOrVidOrTid& source) {
  if (source.kind() == 0) return source.literal();
  if (source.kind() > 2) throw_error("an IntOrVidOrTid has the unknown kind {}", source.kind());
  return source.kind() == 1 ? get_slot(source.vid()) : get_slot(source.tid());
}

/// Reads one field of a node's table, and verifies each part before it is accessed.
class FieldReader {
 public:
  FieldReader(const flatbuffers::Table& table, std::size_t field_id, flatbuffers::Verifier& verifier,
              format::ReadLimit& read_limit)
      : table_(table),
        vtable_offset_(flatbuffers::FieldIndexToOffset(field_id)),
        verifier_(verifier),
        read_limit_(read_limit) {}

  /// Returns the items of a list, or the single operand of another field. The result is empty if the field is None.
  std::vector<Operand> read_operands(const Field& field) {
    using enum FieldType;
    const bool is_number = field.type <= Float;
    if (!table_.CheckField(vtable_offset_) && (!is_number || !field.default_value)) return {};
    const double fallback = field.default_value.value_or(0);
    switch (field.type) {
      case Bool:
        return {read_number<std::uint8_t>(fallback) != 0};
      case Int8:
        return {std::int64_t{read_number<std::int8_t>(fallback)}};
      case Int32:
        return {std::int64_t{read_number<std::int32_t>(fallback)}};
      case UInt32:
        return {std::int64_t{read_number<std::uint32_t>(fallback)}};
      case UInt64:
        return {static_cast<std::int64_t>(read_number<std::uint64_t>(fallback))};
      case Float:
        return {double{read_number<float>(fallback)}};
      case String:
        return {read_string()};
      case Tid:
      case Vid:
        return {Slot{field.type == Tid, read_number<std::uint32_t>(0)}};
      case IntOrVid:
        return {read_operand(read_pointer<mlx_delegate::IntOrVid>())};
      case FloatOrVid:
        return {read_operand(read_pointer<mlx_delegate::FloatOrVid>())};
      case VidOrTid:
        return {read_operand(read_pointer<mlx_delegate::VidOrTid>())};
      case IntOrVidOrTid:
        return {read_operand(read_pointer<mlx_delegate::IntOrVidOrTid>())};
      case Int8List:
        return read_list<std::int8_t>([](std::int64_t item) { return item; });
      case Int32List:
        return read_list<std::int32_t>([](std::int64_t item) { return item; });
      case TidList:
        return read_list<std::uint32_t>([](std::uint32_t index) { return Slot{/*is_tensor=*/true, index}; });
      case IntOrVidList:
        return read_list<flatbuffers::Offset<mlx_delegate::IntOrVid>>(
            [&](const mlx_delegate::IntOrVid* item) { return read_operand(item); });
      case StringList:  // No operator has such a parameter.
        return {};
    }
    std::unreachable();
  }

  /// Whether the field is present, and has the size and alignment of a Tid.
  bool may_be_tid() { return table_.CheckField(vtable_offset_) && is_valid_number<std::uint32_t>(); }

 private:
  static void require_valid(bool is_valid) {
    if (!is_valid) throw_error("a node of the MLX graph is corrupt or truncated");
  }

  template <class Number>
  bool is_valid_number() {
    return table_.VerifyField<Number>(verifier_, vtable_offset_, sizeof(Number));
  }

  template <class Number>
  Number read_number(double fallback) {
    require_valid(is_valid_number<Number>());
    return table_.GetField<Number>(vtable_offset_, static_cast<Number>(fallback));
  }

  template <class Target>
  const Target* read_pointer() {
    require_valid(table_.VerifyOffset(verifier_, vtable_offset_));
    return table_.GetPointer<const Target*>(vtable_offset_);
  }

  std::string read_string() {
    const auto* string = read_pointer<flatbuffers::String>();
    require_valid(verifier_.VerifyString(string));
    return read_limit_.read_string(string);
  }

  template <class Table>
  Operand read_operand(const Table* source) {
    require_valid(verifier_.VerifyTable(source));
    return get_operand(*source);
  }

  template <class Item, class Convert>
  std::vector<Operand> read_list(Convert convert) {
    const auto* vector = read_pointer<flatbuffers::Vector<Item>>();
    require_valid(verifier_.VerifyVector(vector));
    read_limit_.consume_bytes(vector->size() * sizeof(std::uint32_t));
    std::vector<Operand> items;
    for (flatbuffers::uoffset_t index = 0; index < vector->size(); ++index)
      items.emplace_back(convert(vector->Get(index)));
    return items;
  }

  const flatbuffers::Table& table_;
  flatbuffers::voffset_t vtable_offset_;
  flatbuffers::Verifier& verifier_;
  format::ReadLimit& read_limit_;
};

}  // namespace

const std::vector<Operand>& Node::get_operands(std::string_view parameter) const {
  static const std::vector<Operand> none;
  const auto argument = std::ranges::find(arguments, parameter, &Argument::parameter);
  return argument == arguments.end() ? none : argument->items;
}

Shape Node::get_integers(std::string_view parameter) const {
  Shape integers;
  for (const Operand& operand : get_operands(parameter)) integers.push_back(std::get<std::int64_t>(operand));
  return integers;
}

Node read_node(int type_code, const flatbuffers::Table& table, const Blob& flatbuffer, format::ReadLimit& read_limit) {
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(flatbuffer.data()),
                                 std::min<std::uint64_t>(flatbuffer.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  Node node{.type_code = type_code};
  if (type_code < 1 || type_code > std::ssize(get_node_types())) {
    constexpr std::size_t kMaxFieldCount = 32;
    Argument& candidates = node.arguments.emplace_back("out", FieldType::TidList, /*is_list=*/true);
    for (std::size_t field_id = 0; field_id < kMaxFieldCount; ++field_id) {
      FieldReader reader(table, field_id, verifier, read_limit);
      if (reader.may_be_tid()) candidates.items.append_range(reader.read_operands({"", FieldType::Tid, ""}));
    }
    return node;
  }

  node.type = &get_node_types()[type_code - 1];
  node.has_unknown_fields = format::has_field_at_or_after(&table, node.type->fields.size());
  for (std::size_t field_id = 0; field_id < node.type->fields.size(); ++field_id) {
    const Field& field = node.type->fields[field_id];
    if (field.parameter.empty()) continue;
    if (!node.arguments.empty() && node.arguments.back().parameter == field.parameter) {
      node.arguments.back().is_list = true;
    } else {
      node.arguments.push_back({field.parameter, field.type, /*is_list=*/field.type >= FieldType::Int8List});
    }
    node.arguments.back().items.append_range(FieldReader(table, field_id, verifier, read_limit).read_operands(field));
  }
  return node;
}

}  // namespace ptescope::backends::mlx
