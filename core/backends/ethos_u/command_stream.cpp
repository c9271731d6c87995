#include "core/backends/ethos_u/command_stream.h"

#include <algorithm>
#include <span>

#include "core/backends/ethos_u/registers.h"
#include "core/format/flatbuffer_reader.h"

namespace ptescope::backends::ethos_u {
namespace {

/// One of the operations that the pool, elementwise or resize command selects. `code` is the value that selects it in
/// the command's parameter.
struct OperationMode {
  int code;
  std::string_view name;
  bool needs_u85 = false;
  bool is_unary = false;
};

constexpr auto kPoolModes = std::to_array<OperationMode>({
    {0, "max_pool"},
    {1, "average_pool"},
    {2, "reduce_sum"},
    {3, "sum_pool", /*needs_u85=*/true},
    {4, "null_pool", /*needs_u85=*/true},
    {5, "min_pool", /*needs_u85=*/true},
    {6, "argmax_x", /*needs_u85=*/true},
    {7, "argmax_y", /*needs_u85=*/true},
});

constexpr auto kElementwiseModes = std::to_array<OperationMode>({
    {0, "mul"},
    {1, "add"},
    {2, "sub"},
    {3, "min"},
    {4, "max"},
    {.code = 5, .name = "leaky_relu", .is_unary = true},
    {.code = 6, .name = "abs", .is_unary = true},
    {.code = 7, .name = "clz", .is_unary = true},
    {8, "shr"},
    {9, "shl"},
    {10, "lsr", /*needs_u85=*/true},
    {11, "div", /*needs_u85=*/true},
    {16, "cmp_eq", /*needs_u85=*/true},
    {17, "cmp_ne", /*needs_u85=*/true},
    {18, "cmp_ge", /*needs_u85=*/true},
    {19, "cmp_gt", /*needs_u85=*/true},
    {33, "and", /*needs_u85=*/true},
    {34, "or", /*needs_u85=*/true},
    {35, "xor", /*needs_u85=*/true},
    {36, "not", /*needs_u85=*/true, /*is_unary=*/true},
    {42, "and_not", /*needs_u85=*/true},
});

constexpr auto kResizeModes = std::to_array<OperationMode>({
    {0, "resize_bilinear", /*needs_u85=*/true},
    {1, "resize_replicate", /*needs_u85=*/true},
    {2, "resize_nearest", /*needs_u85=*/true},
});

/// Bits 14 and 15 of a U85's precision registers.
enum class FeatureMapStorage { FourTiles, ThreeTiles, Chained, None };

/// The lookup tables occupy the last 2 KiB of a U55's or U65's shared buffer, and a memory of that size in a U85.
constexpr std::uint64_t kLookupMemoryBytes = 2048;
constexpr std::uint64_t kLookupSlotBytes = 256;
constexpr std::int64_t kMaxTransferBytes = std::int64_t{1} << 30;

/// Returns the low `bit_count` bits of `value` as a two's complement number.
std::int64_t sign_extend(std::int64_t value, int bit_count) { return value << (64 - bit_count) >> (64 - bit_count); }

/// Reads the operation that a command starts from the current values of the registers.
class OperationDecoder {
 public:
  OperationDecoder(const RegisterFile& registers, Product product)
      : registers_(registers), product_(product), is_u85_(product == Product::U85) {}

  /// `parameter` is the upper half of the command word. Returns nullopt for a command that only stops, waits,
  /// interrupts or selects performance counters.
  std::optional<NpuOperation> decode(Opcode opcode, int parameter) && {
    switch (opcode) {
      case Opcode::Stop:
      case Opcode::Interrupt:
      case Opcode::DmaWait:
      case Opcode::KernelWait:
      case Opcode::CounterMask:
        return std::nullopt;
      case Opcode::Convolution:
        if (is_u85_ && (parameter & 1) != 0) {
          decode_matmul();
        } else {
          decode_convolution("conv2d", get_input_depth());
        }
        break;
      case Opcode::Depthwise:
        decode_convolution("depthwise_conv2d", get_output_shape().depth);
        break;
      case Opcode::Pool:
        decode_mode(kPoolModes, "pool", parameter & 0x7);
        decode_pool();
        break;
      case Opcode::Elementwise:
        decode_elementwise(decode_mode(kElementwiseModes, "elementwise", parameter & 0x3F));
        break;
      case Opcode::Resize:
        decode_mode(kResizeModes, "resize", parameter & 0x3);
        decode_resize();
        break;
      case Opcode::DmaStart:
        decode_dma();
        break;
      default:
        operation_.name = fmt::format("operation_{:#x}", std::to_underlying(opcode));
    }
    if (has_unknown_addressing_) return NpuOperation{operation_.name + ".unknown_addressing"};
    return std::move(operation_);
  }

 private:
  using enum ShortRegister;
  using enum LongRegister;

  /// Names the operation after the mode `code`, and returns that mode. If the product has no such mode, the name is
  /// `family` followed by `code`, and the result is null.
  const OperationMode* decode_mode(std::span<const OperationMode> modes, std::string_view family, int code) {
    const auto mode = std::ranges::find(modes, code, &OperationMode::code);
    const bool is_known = mode != modes.end() && (is_u85_ || !mode->needs_u85);
    operation_.name = is_known ? std::string(mode->name) : fmt::format("{}_{}", family, code);
    return is_known ? &*mode : nullptr;
  }

  /// Returns the shape before any transposition.
  HwcVector get_output_shape() const {
    return {registers_.get(OfmHeight) + 1, registers_.get(OfmWidth) + 1, registers_.get(OfmDepth) + 1};
  }
  std::int64_t get_input_depth() const { return registers_.get(IfmDepth) + 1; }
  std::int64_t get_stride(LongRegister name, int index) const {
    // A U55 has 32-bit addresses, and the other products have 40-bit addresses.
    return sign_extend(registers_.get(name, index), product_ == Product::U55 ? 32 : 40);
  }
  Region get_region(ShortRegister name) const { return static_cast<Region>(registers_.get_bits(name, 0, 3)); }
  bool is_signed(const FeatureMapRegisters& map_registers) const {
    return registers_.get_bits(map_registers.precision, 0) != 0;
  }
  /// Returns the 16-bit register `name`, which has the signedness of the feature map that `map_registers` describes.
  std::int64_t get_element_value(ShortRegister name, const FeatureMapRegisters& map_registers) const {
    return is_signed(map_registers) ? sign_extend(registers_.get(name), 16) : registers_.get(name);
  }

  FeatureMap read_feature_map(const FeatureMapRegisters& map_registers, HwcVector shape) {
    static constexpr std::array kSignedTypes{DType::Int8, DType::Int16, DType::Int32, DType::Int64};
    static constexpr std::array kUnsignedTypes{DType::UInt8, DType::UInt16, DType::UInt32, DType::UInt64};
    const int size_code = registers_.get_bits(map_registers.precision, map_registers.element_size_bit, 2);
    FeatureMap map{.region = get_region(map_registers.region),
                   .dtype = (is_signed(map_registers) ? kSignedTypes : kUnsignedTypes)[size_code],
                   .shape = shape,
                   .zero_point = get_element_value(map_registers.zero_point, map_registers)};
    const auto storage =
        static_cast<FeatureMapStorage>(is_u85_ ? registers_.get_bits(map_registers.precision, 14, 2) : 0);
    const int layout = registers_.get_bits(map_registers.precision, 6, 2);
    has_unknown_addressing_ |= storage == FeatureMapStorage::ThreeTiles || layout > 1;
    if (storage == FeatureMapStorage::Chained) {
      map.tile_offsets[0] = std::to_underlying(std::exchange(map.region, Region::ChainBuffers));
    } else if (storage == FeatureMapStorage::None) {
      map.region = Region::Accumulators;
    } else {
      map.is_nhcwb16 = layout == 1;
      map.strides = {get_stride(map_registers.strides, 1), get_stride(map_registers.strides, 0),
                     get_stride(map_registers.strides, 2)};
      for (int tile = 0; tile < 4; ++tile) map.tile_offsets[tile] = registers_.get(map_registers.bases, tile);
      map.left_tile_width = registers_.get(map_registers.tile_sizes) + 1;
      map.top_tile_heights = {registers_.get(map_registers.tile_sizes, 1) + 1,
                              registers_.get(map_registers.tile_sizes, 2) + 1};
    }
    return map;
  }

  /// Returns the output shape after a U85's transposition. Sets `has_unknown_addressing_` for a reserved transposition.
  HwcVector decode_stored_output_shape() {
    const auto [height, width, depth] = get_output_shape();
    const std::array<std::optional<HwcVector>, 8> shapes{HwcVector{height, width, depth},
                                                         HwcVector{width, height, depth},
                                                         HwcVector{height, depth, width},
                                                         HwcVector{width, depth, height},
                                                         std::nullopt,
                                                         std::nullopt,
                                                         HwcVector{depth, height, width},
                                                         HwcVector{depth, width, height}};
    const std::optional<HwcVector>& shape = shapes[is_u85_ ? registers_.get_bits(OfmPrecision, 11, 3) : 0];
    has_unknown_addressing_ |= !shape;
    return shape.value_or(HwcVector{});
  }

  void decode_activation() {
    const int function = registers_.get_bits(Activation, 0, 5);
    std::optional<std::uint64_t> table_offset;
    if (is_u85_ && function != 0) {
      // Functions 5 and 7 map 8-bit inputs to 16 and 32 bits. Functions above 7 have 16-bit inputs, and their
      // table index is always 0.
      const std::uint64_t slot_count = function == 5 ? 2 : function == 7 ? 4 : 1;
      table_offset = registers_.get_bits(Activation, 5, 3) * slot_count * kLookupSlotBytes;
    } else if (!is_u85_ && function >= 16) {
      table_offset = (function - 16) * kLookupSlotBytes;
    } else if (function == 3 || function == 4) {
      operation_.activation = function == 3 ? "tanh" : "sigmoid";
    }
    if (table_offset) {
      operation_.activation = "table";
      operation_.table = make_byte_range(Region::LookupTables, *table_offset, kLookupSlotBytes);
    }
    const bool is_clamped = is_u85_ ? registers_.get_bits(Activation, 12) == 0
                                    : table_offset || get_element_bytes(operation_.output->dtype) <= 2;
    if (is_clamped) {
      operation_.clamp =
          std::array{get_element_value(ActivationMin, kOfmRegisters), get_element_value(ActivationMax, kOfmRegisters)};
    }
  }

  void decode_output() {
    operation_.output = read_feature_map(kOfmRegisters, decode_stored_output_shape());
    operation_.output_channel_count = get_output_shape().depth;
    decode_activation();
  }

  /// Sets the operation's window and input. No register holds the input's height and width, so they are computed from
  /// the output shape and the window.
  void decode_windowed_input(std::int64_t input_depth) {
    NpuWindow& window = operation_.window;
    window.padding = {registers_.get(PadTop), registers_.get(PadLeft), registers_.get(PadBottom),
                      registers_.get(PadRight)};
    const int upscale_mode = registers_.get_bits(IfmUpscale, 0, 2);
    window.upscaling = upscale_mode == 0 ? "" : upscale_mode == 1 ? "nearest" : "zeros";
    const std::array output_sizes{get_output_shape().height, get_output_shape().width};
    std::array<std::int64_t, 2> input_sizes{};
    for (const int axis : {0, 1}) {
      const bool is_height = axis == 0;
      const std::int64_t dilated_size = registers_.get(is_height ? KernelHeight : KernelWidth) + 1;
      // The stride minus 1 is split into its low bit and its higher bits.
      window.stride[axis] = 1 + registers_.get_bits(KernelStride, is_height ? 1 : 0) +
                            2 * registers_.get_bits(KernelStride, is_height ? 9 : 6, 3);
      window.dilation[axis] = 1 + registers_.get_bits(KernelStride, is_height ? 4 : 3);
      window.size[axis] = (dilated_size - 1) / window.dilation[axis] + 1;
      const std::int64_t upscaled_size = (output_sizes[axis] - 1) * window.stride[axis] + dilated_size -
                                         window.padding[axis] - window.padding[axis + 2];
      input_sizes[axis] = std::max<std::int64_t>(upscale_mode == 0 ? upscaled_size : (upscaled_size + 1) / 2, 1);
    }
    operation_.input.map = read_feature_map(kIfmRegisters, {input_sizes[0], input_sizes[1], input_depth});
  }

  void decode_accumulator() {
    constexpr int kKeep = 1;
    constexpr int kLoadFromIfm2 = 2;
    const int source = is_u85_ ? registers_.get_bits(AccumulatorFormat, 4, 2) : 0;
    if (source == kKeep) operation_.accumulator = FeatureMap{Region::Accumulators, DType::Int32, get_output_shape()};
    if (source == kLoadFromIfm2) operation_.accumulator = read_feature_map(kIfm2Registers, get_output_shape());
  }

  /// Appends the byte range of a weight or scale stream to `streams`, unless its length is 0. The register
  /// `base_and_length` holds the offset, and the next register holds the length.
  void add_stream(std::vector<FeatureMap>& streams, ShortRegister region, LongRegister base_and_length) const {
    const std::uint32_t bytes = registers_.get(base_and_length, 1);
    if (bytes > 0) streams.push_back(make_byte_range(get_region(region), registers_.get(base_and_length), bytes));
  }

  void decode_scales() {
    add_stream(operation_.scales, ScaleRegion, ScaleStream);
    if (product_ == Product::U65) add_stream(operation_.scales, ScaleRegion, U65ScaleStream1);
  }

  void decode_convolution(std::string_view name, std::int64_t input_depth) {
    operation_.name = name;
    decode_windowed_input(input_depth);
    decode_accumulator();
    decode_output();
    add_stream(operation_.weights, WeightRegion, WeightStream);
    if (product_ != Product::U55) add_stream(operation_.weights, WeightRegion, WeightStream1);
    if (is_u85_) {
      add_stream(operation_.weights, WeightRegion, U85WeightStream2);
      add_stream(operation_.weights, WeightRegion, U85WeightStream3);
    }
    decode_scales();
  }

  /// Decodes a U85 convolution that reads its weights from the second input feature map (IFM2), which has one column
  /// for each output channel.
  void decode_matmul() {
    operation_.name = "matmul";
    decode_windowed_input(get_input_depth());
    operation_.other.map =
        read_feature_map(kIfm2Registers, {.width = get_output_shape().depth, .depth = get_input_depth()});
    decode_accumulator();
    decode_output();
  }

  void decode_pool() {
    // A null pool only rescales the accumulators, and ignores the IFM.
    if (operation_.name != "null_pool")
      decode_windowed_input(operation_.name == "reduce_sum" ? get_input_depth() : get_output_shape().depth);
    decode_accumulator();
    decode_output();
    // A pool without a global scale reads per-channel scales. The exception is a U55 or U65 pool that is a `max_pool`
    // or has padding: it has no global scale and reads no scales either.
    const bool has_global_scale = registers_.get_bits(OfmPrecision, 8) != 0;
    const bool may_read_scales =
        is_u85_ || (operation_.name != "max_pool" && operation_.window.padding == NpuWindow().padding);
    if (!has_global_scale && may_read_scales) decode_scales();
  }

  /// Bits 0 to 2 of `broadcast_mask` broadcast the height, the width and the channels.
  FeatureMap read_broadcast_operand(const FeatureMapRegisters& map_registers, int broadcast_mask) {
    const auto [height, width, depth] = get_output_shape();
    const auto get_size = [&](int bit, std::int64_t size) { return (broadcast_mask >> bit & 1) != 0 ? 1 : size; };
    return read_feature_map(map_registers, {get_size(0, height), get_size(1, width), get_size(2, depth)});
  }

  NpuOperand read_u85_operand(const FeatureMapRegisters& map_registers, ShortRegister broadcast) {
    if (registers_.get_bits(broadcast, 3) != 0) return {.scalar = sign_extend(registers_.get(U85Scalar), 32)};
    return {read_broadcast_operand(map_registers, registers_.get_bits(broadcast, 0, 3))};
  }

  NpuOperand read_u55_second_operand() {
    if (registers_.get_bits(Ifm2Broadcast, 7) != 0) return {.scalar = get_element_value(U55Ifm2Scalar, kIfm2Registers)};
    return {read_broadcast_operand(kIfm2Registers, registers_.get_bits(Ifm2Broadcast, 0, 3))};
  }

  /// `mode` is null for an unknown mode, whose second operand is then not decoded.
  void decode_elementwise(const OperationMode* mode) {
    operation_.input = is_u85_ ? read_u85_operand(kIfmRegisters, U85IfmBroadcast)
                               : NpuOperand{read_feature_map(kIfmRegisters, get_output_shape())};
    if (mode && !mode->is_unary) {
      operation_.other = is_u85_ ? read_u85_operand(kIfm2Registers, Ifm2Broadcast) : read_u55_second_operand();
      const bool are_operands_swapped = !is_u85_ && registers_.get_bits(Ifm2Broadcast, 6) != 0;
      if (are_operands_swapped) std::swap(operation_.input, operation_.other);
    }
    decode_output();
  }

  /// In a resize, `KernelHeight` and `KernelWidth` hold the height and width of the input.
  void decode_resize() {
    operation_.input.map = read_feature_map(
        kIfmRegisters, {registers_.get(KernelHeight) + 1, registers_.get(KernelWidth) + 1, get_output_shape().depth});
    decode_output();
  }

  /// Returns the source or destination of a transfer of `shape`. For the indexed operand of a gather or scatter, the
  /// width is instead the number of rows that the indices may select. Bit 8 of `region` selects the lookup tables.
  FeatureMap read_dma_operand(ShortRegister region, LongRegister base, LongRegister strides, HwcVector shape) const {
    if (registers_.get_bits(region, 8) != 0)
      return make_byte_range(Region::LookupTables, registers_.get(base) % kLookupMemoryBytes, shape.depth);
    if (is_indexed(region)) shape.width = std::min(registers_.get(U85DmaMaxIndex), kMaxTransferBytes / shape.depth) + 1;
    return {.region = get_region(region),
            .shape = shape,
            .strides = {shape.height > 1 ? sign_extend(registers_.get(strides, 1), 32) : 0,
                        shape.width > 1 ? sign_extend(registers_.get(strides, 0), 32) : 0, 1},
            .tile_offsets = {static_cast<std::uint64_t>(registers_.get(base))}};
  }

  /// Whether the DMA operand whose region register is `region` is the source of a gather or the target of a scatter.
  bool is_indexed(ShortRegister region) const { return is_u85_ && registers_.get_bits(region, 11) != 0; }

  void decode_dma() {
    const int outer_axis_count = registers_.get_bits(DmaSourceRegion, 9, 2);
    const HwcVector shape{outer_axis_count >= 2 ? registers_.get(DmaSizes, 1) : 1,
                          outer_axis_count >= 1 ? registers_.get(DmaSizes, 0) : 1, registers_.get(DmaLength)};
    if (shape.depth > kMaxTransferBytes || shape.height * shape.width * shape.depth == 0)
      throw_error("a DMA transfer has the invalid size [{}, {}, {}]", shape.height, shape.width, shape.depth);
    const bool is_gather = is_indexed(DmaSourceRegion);
    const bool is_scatter = is_indexed(DmaDestinationRegion);
    operation_.name = is_gather ? "dma_gather" : is_scatter ? "dma_scatter" : "dma";
    has_unknown_addressing_ = outer_axis_count > (is_u85_ ? 2 : 0);
    operation_.input.map = read_dma_operand(DmaSourceRegion, DmaSource, U85DmaSourceStrides, shape);
    operation_.output = read_dma_operand(DmaDestinationRegion, DmaDestination, U85DmaDestinationStrides, shape);
    if (!is_gather && !is_scatter) return;
    const std::int64_t row_stride = 4 * shape.width + (shape.height > 1 ? get_stride(U85DmaIndexSkip, 0) : 0);
    operation_.other.map = FeatureMap{.region = get_region(U85DmaIndexRegion),
                                      .dtype = DType::Int32,
                                      .shape = {shape.height, shape.width},
                                      .strides = {row_stride, 4, 4},
                                      .tile_offsets = {static_cast<std::uint64_t>(registers_.get(U85DmaIndexBase))}};
  }

  const RegisterFile& registers_;
  Product product_;
  bool is_u85_;
  NpuOperation operation_;
  /// Whether an operand uses an addressing mode that Vela does not generate, so that its bytes are unknown.
  bool has_unknown_addressing_ = false;
};

}  // namespace

std::vector<NpuOperation> decode_commands(const DriverPayload& payload, format::ReadLimit& read_limit) {
  // If this opcode bit is set, a one-word command sets a register, and a two-word command starts an operation. If it is
  // clear, a one-word command starts an operation, and a two-word command sets a register.
  constexpr std::uint32_t kRegisterBit = 0x100;
  // The number of bytes that each decoded operation consumes from `read_limit`.
  constexpr std::uint64_t kChargedBytesPerOperation = 8;
  const Blob& commands = payload.commands;
  RegisterFile registers;
  std::vector<NpuOperation> operations;
  for (std::uint64_t offset = 0; offset < commands.size(); offset += 4) {
    const auto word = commands.read<std::uint32_t>(offset);
    const std::uint32_t opcode = word % RegisterFile::kOpcodeCount;
    const std::uint32_t extra_word_count = word >> 14 & 0x3;
    const auto parameter = static_cast<std::uint16_t>(word >> 16);
    if (extra_word_count > 1) throw_error("the command {:#010x} at byte {} has an unknown length", word, offset);
    std::optional<NpuOperation> operation;
    if (extra_word_count == 1) {
      offset += 4;
      const auto value = commands.read<std::uint32_t>(offset);
      if ((opcode & kRegisterBit) == 0) {
        registers.set_long(opcode, static_cast<std::int64_t>(parameter & 0xFF) << 32 | value);
      } else if (opcode == kBranchOpcode) {
        operation = NpuOperation{.name = (parameter & 1) != 0 ? "branch_if" : "branch"};
      } else {
        operation = NpuOperation{.name = fmt::format("long_operation_{:#x}", opcode)};
      }
    } else if ((opcode & kRegisterBit) != 0) {
      registers.set_short(opcode, parameter);
    } else {
      operation = OperationDecoder(registers, payload.npu.product).decode(static_cast<Opcode>(opcode), parameter);
    }
    if (!operation) continue;
    read_limit.consume_bytes(kChargedBytesPerOperation);
    operations.push_back(*std::move(operation));
  }
  return operations;
}

}  // namespace ptescope::backends::ethos_u
