#pragma once

#include <string>
#include <vector>

#include "core/runtime/codegen/fusion.h"

/// Compiles a fusion group to GLSL compute shader source. The stages are `make_kernel`, `choose_tiling`,
/// `apply_tiling` and `generate_shader`.
namespace ptescope::runtime {

/// The device properties that code generation depends on.
struct CodegenTarget {
  bool is_cpu = false;  ///< The driver is a software implementation.
  bool has_int64 = true;
  bool has_float64 = true;
  int subgroup_size = 1;                         ///< 1 if subgroup arithmetic or shuffle operations are unsupported.
  std::uint64_t max_texel_count = 1 << 27;       ///< The maximum number of texels in one texel buffer.
  std::int64_t max_loop_iterations = INT32_MAX;  ///< The limit on the total over all loops of one invocation.
};

/// Operands are accessed through texel buffers. This is the size of the widest texel format.
inline constexpr std::int64_t kMaxTexelBytes = 16;
inline constexpr std::int64_t kInvocationVariableId = 1;  ///< The id of the invocation index variable.
inline constexpr std::int64_t kLaneVariableId = 2;  ///< The id of the subgroup lane variable, used by `SharedFetch`.

/// The location of an operand inside the buffer range that is bound for it.
struct BindingRange {
  std::uint64_t offset_bytes = 0;
  std::uint64_t size_bytes = 0;  ///< The size of the bound range, including `offset_bytes`.
};

/// A fusion group in canonical form: its variables, operands and checks are renumbered from small integers, so that
/// identical layers yield identical kernels. The `immediate` of a Read is an index into `operands`.
struct Kernel {
  // The next six members correspond to those of `TensorNode`.
  Index axes;
  Expr offset;
  Expr value;
  Expr condition;
  DType dtype = DType::Float32;
  bool accumulates = false;
  std::vector<BindingRange> operands;
  std::vector<Expr> checks;  ///< The checks of the fusion group. `checks[i]` is renumbered to i + 1.
  std::uint64_t hash = 0;    ///< A structural hash of the dtype, the expressions and the operand sizes.
};

Kernel make_kernel(const FusionGroup& group, std::vector<BindingRange> operands, const BindingRange& result);

/// How the invocations of a subgroup cooperate.
enum class SubgroupStrategy {
  None,
  SplitReduction,  ///< The lanes split the iterations of the outer loops. The subgroup acts as one invocation.
  /// The lanes span one axis. A texel that is independent of that axis is fetched by one lane and shuffled to the
  /// others, because a CPU driver executes a fetch once per lane even if all lanes read the same texel.
  SharedFetch,
};

/// The distribution of a kernel's work over invocations.
struct Tiling {
  /// Indexed by variable id: the tile size of an axis, or the unroll factor of a loop.
  std::vector<int> factors;
  SubgroupStrategy subgroup_strategy = SubgroupStrategy::None;
  std::int64_t lane_axis_id = 0;  ///< The id of the axis that the lanes span under `SharedFetch`, or 0.
  /// Each lane covers a contiguous range of the lane axis, so its reads are sequential and can be prefetched.
  bool is_streaming = false;
  double cost = 0;  ///< The estimated cost of the kernel with this tiling, in the units of cost.h.
};

Tiling choose_tiling(const Kernel& kernel, const CodegenTarget& target);

/// Stores the 32-bit `words` at texel index `texel` of the result buffer, if `condition` holds.
struct TexelStore {
  Expr texel;
  std::vector<Expr> words;
  Expr condition;
};

/// The work of one shader invocation, expressed as texel fetches and stores.
struct InvocationBody {
  std::int64_t invocation_count = 1;  ///< Counts subgroups unless the subgroup strategy is `None`.
  std::vector<TexelStore> stores;
  std::int64_t store_texel_bytes = 4;
  Expr serial_counter;  ///< The counter of a sequential loop around `stores`, or the constant 0.
};

/// The operand index with which a Fetch reads the kernel's own result buffer.
inline constexpr std::int64_t kResultOperand = -1;

InvocationBody apply_tiling(const Kernel& kernel, const Tiling& tiling, const CodegenTarget& target);

struct Shader {
  /// One input binding: an entry of `Kernel::operands`, viewed with one texel size.
  struct Input {
    std::size_t operand_index = 0;
    std::int64_t texel_bytes = 0;
    bool operator==(const Input&) const = default;
  };
  std::string source;  ///< The GLSL source, without the shared functions of prelude.glsl.
  std::vector<Input> inputs;
  std::int64_t result_texel_bytes = 0;
  /// Whether the kernel has range checks. If so, the buffer that records a failed check is bound after the result, and
  /// the last of `parameters` is added to that check's number.
  bool has_checks = false;
  std::vector<std::int32_t> parameters;  ///< The push constants.
  std::int64_t workgroup_count = 0;
};

/// Throws if the kernel needs a feature that `target` lacks, or exceeds one of its limits.
Shader generate_shader(const InvocationBody& invocation, const Tiling& tiling, const CodegenTarget& target);

}  // namespace ptescope::runtime
