#include "tests/interop/xnnpack_mutations.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <schema/xnnpack_generated.h>

#include "core/format/flatbuffer_reader.h"

namespace ptescope::interop {
namespace {

using Description = std::optional<std::string>;

std::uint32_t pick_index(std::mt19937_64& random, std::size_t count) { return random() % count; }

template <class Items>
auto pick_item(std::mt19937_64& random, const Items& items) {
  return items[pick_index(random, items.size())];
}

/// Returns one character per field of the node's table. `n`: a number, `i`: a value ID, `f`: a float, `b`: flag bits,
/// `v`: a vector of numbers. Other tables also have `d`: a datatype, `z`: a zero point, `s`: a vector of scales.
std::string_view get_field_kinds(xnn::XNodeUnion type) {
  using enum xnn::XNodeUnion;
  // clang-format off
  switch (type) {
    case XNNAdd: case XNNSubtract: case XNNMultiply: case XNNDiv: case XNNMinimum: case XNNMaximum: case XNNPReLU:
    case XNNBatchMatrixMultiply: return "iiib";
    case XNNConcatenate2: case XNNConcatenate3: case XNNConcatenate4: case XNNConcatenate5: return "niiiiibi";
    case XNNConv2d: case XNNDepthwiseConv2d: case XNNConvTranspose2d: return "nnnnnnnnnnnnnnniiiib";
    case XNNAvgPooling2d: case XNNMaxPooling2d: return "nnnnnnnnnniib";
    case XNNArgMaxPooling2d: return "nnnnnniiib";
    case XNNFullyConnected: return "iiiib";
    case XNNELU: case XNNLeakyReLU: return "fiib";
    case XNNStaticTranspose: case XNNStaticReshape: return "nviib";
    case XNNStaticSlice: return "nvviib";
    case XNNStaticResizeBilinear2D: return "nniib";
    case XNNDepthToSpace2d: return "niib";
    case XNNStaticMean: case XNNStaticMax: return "viib";
    case XNNStaticConstantPad: return "vvfiib";
    case XNNScaledDotProductAttention: return "iiiiiib";
    default: return "iib";
  }
  // clang-format on
}

/// Mutates a copy of the flatbuffer of a payload. It reads the tables of the original, which has the same offsets.
class GraphMutator {
 public:
  GraphMutator(const Blob& flatbuffer, std::mt19937_64& random)
      : original_(flatbuffer),
        graph_(*flatbuffers::GetRoot<xnn::XNNGraph>(flatbuffer.data())),
        bytes_(std::from_range, flatbuffer.as_bytes()),
        random_(random) {}

  Description mutate() {
    if (graph_.xnodes()->size() == 0) return std::nullopt;
    const std::uint32_t choice = pick_index(random_, 20);
    if (choice < 8) return mutate_value(pick_index(random_, graph_.xvalues()->size()));
    if (choice < 19) return mutate_node(pick_index(random_, graph_.xnodes()->size()));
    const std::uint32_t count = mutate_number(graph_.num_externs());
    if (!write_field(&graph_, xnn::XNNGraph::VT_NUM_EXTERNS, count)) return std::nullopt;
    return fmt::format("num_externs = {}", count);
  }

  const std::vector<std::byte>& get_bytes() const { return bytes_; }

 private:
  Description mutate_value(std::uint32_t index) {
    const xnn::XValue& value = *graph_.xvalues()->Get(index);
    const xnn::XNNQuantizedTensorValue* quantized = value.xvalue_union_as_XNNQuantizedTensorValue();
    std::string change;
    if (quantized && pick_index(random_, 2) == 0) {
      // Indexed by `XNNQuantParams`.
      constexpr std::array<std::string_view, 5> kFieldKinds{"", "snnn", "fz", "n", "snnvnn"};
      change = "quant_params " + mutate_table(quantized, xnn::XNNQuantizedTensorValue::VT_QUANT_PARAMS,
                                              kFieldKinds[static_cast<int>(quantized->quant_params_type())]);
    } else {
      change = quantized ? mutate_table(quantized, xnn::XNNQuantizedTensorValue::VT_TENSOR_VALUE, "dnvnnni")
                         : mutate_table(&value, xnn::XValue::VT_XVALUE_UNION, "dnvnnni");
    }
    return fmt::format("value {} {}", index, change);
  }

  Description mutate_node(std::uint32_t index) {
    const xnn::XNode& node = *graph_.xnodes()->Get(index);
    const std::string name = fmt::format("node {} {}", index, xnn::EnumNameXNodeUnion(node.xnode_union_type()));
    const std::string_view field_kinds = get_field_kinds(node.xnode_union_type());
    switch (pick_index(random_, 10)) {
      case 0: {
        auto type = xnn::XNodeUnion::NONE;
        do {
          type =
              static_cast<xnn::XNodeUnion>(1 + pick_index(random_, static_cast<int>(xnn::XNodeUnion::XNNStaticMean)));
        } while (get_field_kinds(type) != field_kinds);
        write_field(&node, xnn::XNode::VT_XNODE_UNION_TYPE, type);
        return fmt::format("{} becomes {}", name, xnn::EnumNameXNodeUnion(type));
      }
      case 1: {
        // Swaps two nodes, or overwrites one with the other.
        const std::uint32_t other_index = pick_index(random_, graph_.xnodes()->size());
        const bool is_swap = pick_index(random_, 2) == 0;
        const std::size_t first_slot = get_offset(graph_.xnodes()->Data());
        write_reference(first_slot + index * 4, get_offset(graph_.xnodes()->Get(other_index)));
        if (is_swap) write_reference(first_slot + other_index * 4, get_offset(&node));
        return fmt::format("{} is {} node {}", name, is_swap ? "swapped with" : "replaced by", other_index);
      }
      case 2:
        if (!node.output_min_max()) return std::nullopt;
        return fmt::format("{} clamp {}", name, mutate_table(&node, xnn::XNode::VT_OUTPUT_MIN_MAX, "ff"));
      default:
        return fmt::format("{} {}", name, mutate_table(&node, xnn::XNode::VT_XNODE_UNION, field_kinds));
    }
  }

  std::uint32_t mutate_number(std::uint32_t number) {
    return pick_item(random_, std::array{0U, 1U, number + 1, number > 0 ? number - 1 : 2, number * 2, number / 2,
                                         pick_index(random_, 8)});
  }

  std::uint32_t mutate_scalar(char kind, std::uint32_t bits) {
    const auto real = std::bit_cast<float>(bits);
    switch (kind) {
      case 'i':
        return pick_index(random_, 10) == 0 ? ~0U : pick_index(random_, graph_.xvalues()->size() + 1);
      case 'b':
        return bits ^ (1U << pick_index(random_, 7));
      case 'd':
        return pick_index(random_, static_cast<int>(xnn::XNNDatatype::xnn_datatype_bf16) + 1);
      case 'z':
        return pick_item(random_, std::array{0, 1, -128, -129, 127, 128, 256});
      case 'f':
      case 's':
        return std::bit_cast<std::uint32_t>(pick_item(
            random_, std::array{0.0F, -real, real * 2, real * 1e5F, real / 1e5F, 1e-40F, 7.0F,
                                std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()}));
      default:
        return mutate_number(bits);
    }
  }

  void mutate_vector(char kind, std::vector<std::uint32_t>& items) {
    const std::uint32_t choice = items.empty() ? 0 : pick_index(random_, 6);
    if (choice == 0) return items.push_back(1);
    if (choice == 1) return items.pop_back();
    std::uint32_t& item = items[pick_index(random_, items.size())];
    if (choice == 2) return std::swap(item, items.back());
    item = mutate_scalar(kind, item);
  }

  /// Appends a copy of the table that `field` of `parent` references, with one field changed, and references the copy.
  /// A field with its default value is not stored, so it could not be changed in place.
  std::string mutate_table(const void* parent, flatbuffers::voffset_t field, std::string_view field_kinds) {
    const auto* parent_table = static_cast<const flatbuffers::Table*>(parent);
    const auto& table = *parent_table->GetPointer<const flatbuffers::Table*>(field);
    const std::size_t mutated_index = pick_index(random_, field_kinds.size());
    std::string description;
    flatbuffers::FlatBufferBuilder builder;
    std::vector<std::uint32_t> fields;  // The value of a scalar, or the builder's offset of a vector.
    for (const char kind : field_kinds) {
      const flatbuffers::voffset_t offset = flatbuffers::FieldIndexToOffset(fields.size());
      const bool is_vector = kind == 'v' || kind == 's';
      std::vector<std::uint32_t> items;
      if (!is_vector) {
        items = {kind == 'd' ? table.GetField<std::uint16_t>(offset, 0) : table.GetField<std::uint32_t>(offset, 0)};
      } else if (const auto* vector = table.GetPointer<const flatbuffers::Vector<std::uint32_t>*>(offset)) {
        items.assign(vector->begin(), vector->end());
      }
      if (fields.size() == mutated_index) {
        description = fmt::format("field {} ({}): {}", mutated_index, kind, items);
        is_vector ? mutate_vector(kind, items) : void(items[0] = mutate_scalar(kind, items[0]));
        description += fmt::format(" becomes {}", items);
      }
      fields.push_back(is_vector ? builder.CreateVector(items).o : items[0]);
    }
    const flatbuffers::uoffset_t start = builder.StartTable();
    for (std::size_t index = 0; index < fields.size(); ++index) {
      const flatbuffers::voffset_t offset = flatbuffers::FieldIndexToOffset(index);
      if (field_kinds[index] == 'v' || field_kinds[index] == 's') {
        builder.AddOffset(offset, flatbuffers::Offset<void>(fields[index]));
      } else {
        builder.AddElement(offset, fields[index]);  // In little-endian order, this also serves a 16-bit field.
      }
    }
    builder.Finish(flatbuffers::Offset<void>(builder.EndTable(start)));
    bytes_.resize(align_up(bytes_.size(), 16));
    write_reference(get_offset(parent_table->GetAddressOf(field)),
                    bytes_.size() + flatbuffers::ReadScalar<flatbuffers::uoffset_t>(builder.GetBufferPointer()));
    bytes_.append_range(std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize())));
    return description;
  }

  std::size_t get_offset(const void* address) const {
    return static_cast<const std::byte*>(address) - original_.data();
  }

  void write_reference(std::size_t slot_offset, std::size_t target_offset) {
    flatbuffers::WriteScalar<flatbuffers::uoffset_t>(&bytes_[slot_offset], target_offset - slot_offset);
  }

  /// Returns false if the table does not store the field.
  template <class T>
  bool write_field(const void* table, flatbuffers::voffset_t field, T value) {
    const std::uint8_t* address = static_cast<const flatbuffers::Table*>(table)->GetAddressOf(field);
    if (address) std::memcpy(&bytes_[get_offset(address)], &value, sizeof(value));
    return address != nullptr;
  }

  Blob original_;
  const xnn::XNNGraph& graph_;
  std::vector<std::byte> bytes_;
  std::mt19937_64& random_;
};

Description mutate_payload(Blob& payload, std::mt19937_64& random) {
  // The byte offsets of the fields of the header.
  constexpr std::size_t kGraphOffset = 10, kGraphSize = 14, kDataOffset = 18, kDataSize = 22;
  const auto graph_offset = payload.read<std::uint32_t>(kGraphOffset);
  GraphMutator mutator(format::ensure_aligned(payload.slice(graph_offset, payload.read<std::uint32_t>(kGraphSize))),
                       random);
  const bool mutates_header = pick_index(random, 50) == 0;
  Description description = mutates_header ? std::nullopt : mutator.mutate();
  std::vector<std::byte> bytes(std::from_range, payload.as_bytes().first(graph_offset));
  bytes.append_range(mutator.get_bytes());
  bytes.resize(align_up(bytes.size(), 16));
  const auto write_header = [&](std::size_t offset, std::uint32_t value) { std::memcpy(&bytes[offset], &value, 4); };
  write_header(kGraphSize, mutator.get_bytes().size());
  write_header(kDataOffset, bytes.size());
  bytes.append_range(
      payload.slice(payload.read<std::uint32_t>(kDataOffset), payload.read<std::uint64_t>(kDataSize)).as_bytes());
  if (mutates_header) {
    const std::size_t offset = pick_item(random, std::array{kGraphOffset, kGraphSize, kDataOffset, kDataSize});
    const auto value = pick_item(random, std::array<std::size_t, 3>{0, bytes.size() / 2, bytes.size() + 16});
    write_header(offset, value);
    description = fmt::format("header byte {} = {}", offset, value);
  }
  payload = Blob::from_vector(std::move(bytes));
  return description;
}

/// Changes the argument list, or replaces one argument with a changed copy of its tensor, which has the same placement
/// and is no larger. Other instructions still use the original, so the mutation affects only this call.
Description mutate_arguments(Method& method, DelegateCall& call, std::mt19937_64& random) {
  const std::uint32_t index = pick_index(random, call.args.size()), choice = pick_index(random, 8);
  ValueId& argument = call.args[index];
  if (choice == 0) {
    call.args.erase(call.args.begin() + index);
    return fmt::format("argument {} is removed", index);
  }
  if (choice == 1) {
    argument = method.values.add(std::int64_t{1});
    return fmt::format("argument {} becomes an integer", index);
  }
  if (choice == 2) {
    std::swap(argument, call.args.back());
    return fmt::format("argument {} is swapped with the last", index);
  }
  const Tensor* original = method.get_tensor(argument);
  // Lower bounds on a dynamic tensor would leave the program valid for smaller inputs.
  if (!original || !original->placement || original->has_data() || original->sizes.empty() ||
      (choice != 3 && original->dynamism != ShapeDynamism::Static))
    return std::nullopt;
  Tensor tensor = *original;
  const std::uint32_t axis = pick_index(random, tensor.sizes.size());
  if (choice == 3) {
    tensor.dtype = pick_item(random, std::array{DType::Int8, DType::UInt8, DType::Float16, DType::Int32});
  } else if (choice == 4) {
    std::ranges::shuffle(tensor.dim_order, random);
  } else if (choice == 5) {
    std::swap(tensor.sizes[axis], tensor.sizes.back());
  } else if (choice == 6) {
    tensor.sizes[axis] = std::max<std::int64_t>(tensor.sizes[axis] / 2, 1);
  } else {
    pick_index(random, 2) == 0 ? tensor.sizes.pop_back() : void(tensor.sizes.insert(tensor.sizes.begin() + axis, 1));
    tensor.dim_order = make_contiguous_dim_order(tensor.sizes.size());
  }
  if (tensor.get_size_bytes() > original->get_size_bytes()) return std::nullopt;
  std::string description = fmt::format("argument {}: {} becomes {} in order {}", index, describe_tensor(*original),
                                        describe_tensor(tensor), tensor.dim_order);
  argument = method.values.add(std::move(tensor));
  return description;
}

}  // namespace

std::optional<std::string> mutate_delegate_call(Program& program, std::mt19937_64& random) {
  std::vector<std::pair<Method*, DelegateCall*>> calls;
  for (Method& method : program.methods) {
    for (Instruction& instruction : method.instructions) {
      auto* call = std::get_if<DelegateCall>(&instruction.call);
      if (call && format::has_magic(method.delegates[call->delegate].payload, 4, "XH00"))
        calls.emplace_back(&method, call);
    }
  }
  if (calls.empty()) return std::nullopt;
  const auto [method, call] = pick_item(random, calls);
  const Description description = pick_index(random, 6) == 0
                                      ? mutate_arguments(*method, *call, random)
                                      : mutate_payload(method->delegates[call->delegate].payload, random);
  if (!description) return std::nullopt;
  return fmt::format("{}, delegate {}: {}", method->name, to_index(call->delegate), *description);
}

}  // namespace ptescope::interop
