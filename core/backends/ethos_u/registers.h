#pragma once

#include <array>
#include <cstdint>

/// The opcodes of the Ethos-U command set. The prefix U55, U65 or U85 marks a register that not every product has.
/// The U65 also has those with the prefix U55.
namespace ptescope::backends::ethos_u {

/// Commands of one word that start or synchronize an operation.
enum class Opcode {
  Stop = 0x00,
  Interrupt = 0x01,
  Convolution = 0x02,
  Depthwise = 0x03,
  Pool = 0x05,
  Elementwise = 0x06,
  Resize = 0x07,
  DmaStart = 0x10,
  DmaWait = 0x11,
  KernelWait = 0x12,
  CounterMask = 0x13,
};

/// The only known command of two words that sets no register.
inline constexpr std::uint32_t kBranchOpcode = 0x100;

/// Registers that a command of one word sets. A register for a width, height or depth holds that size minus 1.
/// `DmaSizes` holds the sizes themselves.
enum class ShortRegister {
  PadTop = 0x100,
  PadLeft = 0x101,
  PadRight = 0x102,
  PadBottom = 0x103,
  IfmDepth = 0x104,
  IfmPrecision = 0x105,
  IfmUpscale = 0x107,
  U85IfmBroadcast = 0x108,
  IfmZeroPoint = 0x109,
  IfmTileSizes = 0x10A,  ///< The first of three: the left tiles' width, and the heights of the two top tiles.
  IfmRegion = 0x10F,
  OfmWidth = 0x111,
  OfmHeight = 0x112,
  OfmDepth = 0x113,
  OfmPrecision = 0x114,
  OfmZeroPoint = 0x118,
  OfmTileSizes = 0x11A,
  OfmRegion = 0x11F,
  KernelWidth = 0x120,
  KernelHeight = 0x121,
  KernelStride = 0x122,
  AccumulatorFormat = 0x124,
  Activation = 0x125,
  ActivationMin = 0x126,
  ActivationMax = 0x127,
  WeightRegion = 0x128,
  ScaleRegion = 0x129,
  DmaSourceRegion = 0x130,
  DmaDestinationRegion = 0x131,
  DmaSizes = 0x132,  ///< The first of two: the middle and the outer axis.
  U85DmaIndexRegion = 0x134,
  Ifm2Broadcast = 0x180,
  U55Ifm2Scalar = 0x181,
  Ifm2Precision = 0x185,
  Ifm2ZeroPoint = 0x189,
  Ifm2TileSizes = 0x18A,
  Ifm2Region = 0x18F,
};

/// Registers that a command of two words sets.
enum class LongRegister {
  IfmBases = 0x00,    ///< The first of four, one per tile.
  IfmStrides = 0x04,  ///< The first of three: x, y and channel.
  OfmBases = 0x10,
  OfmStrides = 0x14,
  WeightStream = 0x20,  ///< The first of two: the base and the length.
  ScaleStream = 0x22,
  U85Scalar = 0x27,
  DmaSource = 0x30,
  DmaDestination = 0x31,
  DmaLength = 0x32,
  U85DmaSourceStrides = 0x33,  ///< The first of two: the middle and the outer axis.
  U85DmaDestinationStrides = 0x35,
  U85DmaIndexBase = 0x37,
  U85DmaMaxIndex = 0x38,
  U85DmaIndexSkip = 0x39,
  Ifm2Bases = 0x80,
  Ifm2Strides = 0x84,
  WeightStream1 = 0x90,
  U65ScaleStream1 = 0x92,
  U85WeightStream2 = 0x92,
  U85WeightStream3 = 0x94,
};

/// The registers that describe one of the two input feature maps (IFM, IFM2) or the output feature map (OFM).
struct FeatureMapRegisters {
  ShortRegister region;
  ShortRegister precision;
  ShortRegister zero_point;
  ShortRegister tile_sizes;
  LongRegister bases;
  LongRegister strides;
  /// The first of the two bits of `precision` that hold the base-2 logarithm of the element size.
  int element_size_bit;
};

inline constexpr FeatureMapRegisters kIfmRegisters{
    ShortRegister::IfmRegion, ShortRegister::IfmPrecision, ShortRegister::IfmZeroPoint, ShortRegister::IfmTileSizes,
    LongRegister::IfmBases,   LongRegister::IfmStrides,    /*element_size_bit=*/2};
inline constexpr FeatureMapRegisters kIfm2Registers{
    ShortRegister::Ifm2Region, ShortRegister::Ifm2Precision, ShortRegister::Ifm2ZeroPoint, ShortRegister::Ifm2TileSizes,
    LongRegister::Ifm2Bases,   LongRegister::Ifm2Strides,    /*element_size_bit=*/2};
inline constexpr FeatureMapRegisters kOfmRegisters{
    ShortRegister::OfmRegion, ShortRegister::OfmPrecision, ShortRegister::OfmZeroPoint, ShortRegister::OfmTileSizes,
    LongRegister::OfmBases,   LongRegister::OfmStrides,    /*element_size_bit=*/1};

/// A register keeps its value until it is set again, and Vela omits the commands that would not change it.
class RegisterFile {
 public:
  static constexpr std::uint32_t kOpcodeCount = 0x400;

  void set_short(std::uint32_t opcode, std::uint16_t value) { short_values_[opcode] = value; }
  void set_long(std::uint32_t opcode, std::int64_t value) { long_values_[opcode] = value; }

  /// `index` selects one of several consecutive registers.
  std::int64_t get(ShortRegister name, int index = 0) const { return short_values_[static_cast<int>(name) + index]; }
  std::int64_t get(LongRegister name, int index = 0) const { return long_values_[static_cast<int>(name) + index]; }
  int get_bits(ShortRegister name, int first_bit, int bit_count = 1) const {
    return static_cast<int>(get(name) >> first_bit) & ((1 << bit_count) - 1);
  }

 private:
  std::array<std::uint16_t, kOpcodeCount> short_values_{};
  std::array<std::int64_t, kOpcodeCount> long_values_{};
};

}  // namespace ptescope::backends::ethos_u
