#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <map>
#include <utility>

#include "core/runtime/codegen/cost.h"
#include "core/runtime/codegen/kernel.h"
#include "core/support/error.h"
#include "core/support/id_vector.h"

namespace ptescope::runtime {
namespace {

/// Vulkan guarantees 128 bytes of push constants. One 32-bit word is reserved for the offset that is added to the
/// number of a failed check (see `Shader::has_checks`).
constexpr std::size_t kMaxPushConstantWords = 31;
constexpr int kWorkgroupSize = 64;

std::string_view get_glsl_type_name(ComputeType type) {
  switch (type) {
    case ComputeType::Bool:
      return "bool";
    case ComputeType::Int:
      return "int";
    case ComputeType::Long:
      return "int64_t";
    case ComputeType::Float:
      return "float";
    case ComputeType::Double:
      return "double";
    case ComputeType::Texel:
      return "ivec4";
  }
  std::unreachable();
}

std::string_view get_texel_format_name(std::int64_t texel_bytes) {
  return std::array{"r8ui", "r16ui", "r32ui", "rg32ui", "rgba32ui"}[std::countr_zero<std::uint64_t>(texel_bytes)];
}

/// Emits each expression once, hoisted to the outermost loop in which it can be computed.
///
/// Constants become push constants, so that one pipeline serves all shapes. Only an expensive kernel is specialized:
/// its strides and extents are emitted as literals, which the driver can optimize.
class ShaderWriter {
 public:
  ShaderWriter(const InvocationBody& invocation, const Tiling& tiling, const CodegenTarget& target)
      : invocation_(invocation), tiling_(tiling), target_(target), is_specialized_(tiling.cost > 2 * kDispatchCost) {}

  Shader write_shader() && {
    std::vector<Expr> roots;
    for (const TexelStore& store : invocation_.stores) {
      roots.insert(roots.end(), {store.texel, store.condition});
      roots.append_range(store.words);
    }
    for (const Expr& term : collect_subexpressions(roots)) scan_term(term);
    const std::string invocation_count_text = add_push_constant(invocation_.invocation_count, /*can_reuse=*/false);
    const std::int64_t serial_counter_id = invocation_.serial_counter->loop_level;
    if (serial_counter_id) iteration_count_ = trip_counts_[serial_counter_id] = get_extent(invocation_.serial_counter);
    for (const Expr& root : roots) emit_expr(root);
    std::string stores;
    for (const TexelStore& store : invocation_.stores) stores += format_store(store);
    if (serial_counter_id)
      stores = format_loop_header(invocation_.serial_counter, /*is_split=*/false) + scope_code_[serial_counter_id] +
               stores + "}\n";
    if (iteration_count_ > target_.max_loop_iterations) {
      throw_error("the kernel needs {} loop iterations per invocation, which exceeds the driver's limit of {}",
                  iteration_count_, target_.max_loop_iterations);
    }

    const bool uses_subgroups = tiling_.subgroup_strategy != SubgroupStrategy::None;
    // A CPU driver also executes the idle subgroups of a workgroup, and schedules entire workgroups on its threads.
    const bool uses_small_workgroup =
        uses_subgroups ||
        (target_.is_cpu && (iteration_count_ > 0 || invocation_.invocation_count < 8 * kWorkgroupSize));
    const int workgroup_size =
        uses_small_workgroup && target_.subgroup_size > 1 ? target_.subgroup_size : kWorkgroupSize;
    shader_.workgroup_count = uses_subgroups ? invocation_.invocation_count
                                             : (invocation_.invocation_count + workgroup_size - 1) / workgroup_size;
    shader_.result_texel_bytes = invocation_.store_texel_bytes;
    if (tiling_.subgroup_strategy == SubgroupStrategy::SplitReduction && !target_.is_cpu)
      prologue_ += "int lanes = subgroupAdd(1);\n";
    std::string epilogue;
    if (shader_.has_checks) {
      epilogue = fmt::format(
          "if (fault.x != 0 && imageLoad(faults, 0).x == 0)\n"
          "imageStore(faults, 0, uvec4(fault.x + parameters[{}], fault.yzw));\n",
          shader_.parameters.size());
      shader_.parameters.push_back(0);
    }
    shader_.source = fmt::format(
        "layout(local_size_x = {0}) in;\n{1}void main() {{\n"
        "int v{2} = int(gl_LocalInvocationIndex);\n"
        "int v{3} = int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x){4};\n"
        "{5}if (v{3} >= {6}) return;\nivec4 fault = ivec4(0);\n{7}{8}{9}}}\n",
        workgroup_size, format_declarations(), kLaneVariableId, kInvocationVariableId,
        uses_subgroups ? "" : fmt::format(" * {} + v{}", workgroup_size, kLaneVariableId), prologue_,
        invocation_count_text, scope_code_[0], stores, epilogue);
    return std::move(shader_);
  }

 private:
  void scan_term(const Expr& term) {
    if (term->op == Op::Reduce) reductions_[term->args[0]->immediate].push_back(term);
    if (term->op == Op::Check) shader_.has_checks = true;
    if (term->type == ComputeType::Long && !target_.has_int64)
      throw_error("the device has no 64-bit integers (shaderInt64)");
    if (term->type == ComputeType::Double && !target_.has_float64)
      throw_error("the device has no 64-bit floats (shaderFloat64)");
  }

  std::string format_declarations() const {
    std::string text =
        fmt::format("layout(push_constant) uniform Parameters {{ int parameters[{}]; }};\n", shader_.parameters.size());
    std::size_t binding = 0;
    for (; binding < shader_.inputs.size(); ++binding) {
      text += fmt::format("layout(binding = {0}) uniform utextureBuffer input{0};\n", binding);
    }
    text += fmt::format("layout(binding = {}, {}) uniform {}uimageBuffer result;\n", binding,
                        get_texel_format_name(invocation_.store_texel_bytes), reads_result_ ? "" : "writeonly ");
    if (shader_.has_checks)
      text += fmt::format("layout(binding = {}, rgba32ui) uniform uimageBuffer faults;\n", binding + 1);
    return text;
  }

  /// Returns the GLSL name of a push constant that holds `word`, or a literal if all push constants are in use.
  /// If `can_reuse`, equal words share one push constant.
  std::string add_push_constant(std::int32_t word, bool can_reuse = true) {
    if (const auto it = push_constant_names_.find(word); can_reuse && it != push_constant_names_.end())
      return it->second;
    if (shader_.parameters.size() == kMaxPushConstantWords) return format_literal(word);
    const std::string name = fmt::format("p{}", shader_.parameters.size());
    prologue_ += fmt::format("int {} = parameters[{}];\n", name, shader_.parameters.size());
    shader_.parameters.push_back(word);
    if (can_reuse) push_constant_names_[word] = name;
    return name;
  }

  static std::string format_literal(std::int32_t word) {
    return word < 0 ? fmt::format("int({}u)", static_cast<std::uint32_t>(word)) : std::to_string(word);
  }
  /// Returns a literal in a specialized kernel or for -1, which is a negation; otherwise adds a push constant.
  std::string format_shape_constant(std::int64_t value) {
    return is_specialized_ || value == -1 ? format_literal(value) : add_push_constant(value);
  }

  std::string format_constant(const Term& term) {
    const auto format_word = [&](std::uint64_t bits) { return bits == 0 ? "0" : add_push_constant(bits); };
    const auto format_word_pair = [&](std::uint64_t bits) {
      const std::string low = format_word(bits & 0xffffffff);
      return fmt::format("pack_{}({}, {})", term.type == ComputeType::Long ? "long" : "double", low,
                         format_word(bits >> 32));
    };
    switch (term.type) {
      case ComputeType::Bool:
        return term.immediate ? "true" : "false";
      case ComputeType::Int:
        return term.immediate == 1 ? "1" : format_word(static_cast<std::uint32_t>(term.immediate));
      case ComputeType::Float:
        return fmt::format("intBitsToFloat({})",
                           format_word(std::bit_cast<std::uint32_t>(static_cast<float>(term.float_value))));
      case ComputeType::Long:
        return format_word_pair(term.immediate);
      default:
        return format_word_pair(std::bit_cast<std::uint64_t>(term.float_value));
    }
  }

  std::string format_sum(const Term& term) {
    std::string text;
    for (std::size_t i = 0; i < term.args.size(); ++i) {
      text += (i ? " + " : "") + emit_expr(term.args[i]);
      if (term.factors[i] != 1) text += " * " + format_shape_constant(term.factors[i]);
    }
    return term.immediate ? text + " + " + format_shape_constant(term.immediate) : text;
  }

  std::string format_call(const Term& term) {
    // Shift counts, component and lane indices, and bit masks depend on dtypes and not on shapes, so they are literals.
    const bool is_structural =
        term.name == "<<" || term.name == ">>" || term.name == "[]" || term.name == "subgroupShuffle";
    std::vector<std::string> args;
    for (const Expr& arg : term.args) {
      const auto constant_value = arg->type == ComputeType::Int ? arg.get_constant_value() : std::nullopt;
      const bool is_mask =
          term.name == "&" && (constant_value == 0xf || constant_value == 0xff || constant_value == 0xffff);
      args.push_back(constant_value && (is_structural || is_mask) ? format_literal(*constant_value) : emit_expr(arg));
    }
    if (term.name == "[]") return fmt::format("{}[{}]", args[0], args[1]);
    if (term.name == "?") return fmt::format("{} ? {} : {}", args[0], args[1], args[2]);
    return format_operation(term.name, args);
  }

  static std::string format_operation(std::string_view name, const std::vector<std::string>& args) {
    if (std::isalpha(name[0])) return fmt::format("{}({})", name, fmt::join(args, ", "));
    return args.size() == 1 ? fmt::format("{}{}", name, args[0]) : fmt::format("{} {} {}", args[0], name, args[1]);
  }

  std::string format_fetch(const Term& term) {
    const std::string texel_index = emit_expr(term.args[0]);
    if (term.immediate == kResultOperand) {
      reads_result_ = true;
      return fmt::format("ivec4(imageLoad(result, {}))", texel_index);
    }
    const Shader::Input input{static_cast<std::size_t>(term.immediate), term.factors[0]};
    const std::size_t binding = std::ranges::find(shader_.inputs, input) - shader_.inputs.begin();
    if (binding == shader_.inputs.size()) shader_.inputs.push_back(input);
    return fmt::format("ivec4(texelFetch(input{}, {}))", binding, texel_index);
  }

  std::string format_term(const Term& term) {
    switch (term.op) {
      case Op::Sum:
        return format_sum(term);
      case Op::Div:
      case Op::Mod: {
        const std::string index = emit_expr(term.args[0]);
        return fmt::format("int(uint({}) {} uint({}))", index, term.op == Op::Div ? '/' : '%',
                           format_shape_constant(term.immediate));
      }
      case Op::Cast:
        return fmt::format("{}({})", get_glsl_type_name(term.type), emit_expr(term.args[0]));
      case Op::Fetch:
        return format_fetch(term);
      case Op::Check: {
        const std::array args{emit_expr(term.args[0]), emit_expr(term.args[1]), emit_expr(term.args[2])};
        return fmt::format("check_range({}, {}, fault)", fmt::join(args, ", "), term.immediate);
      }
      default:
        return format_call(term);
    }
  }

  /// Returns `level` if it is the id of a loop counter, or 0 for the function scope.
  std::int64_t get_scope(std::int64_t level) const { return trip_counts_.contains(level) ? level : 0; }

  /// Emits the definition of `expr` unless it exists, and returns the GLSL text that refers to its value.
  std::string emit_expr(const Expr& expr) {
    if (expr->op == Op::Constant) return format_constant(*expr);
    if (expr->op == Op::Variable) return fmt::format("v{}", expr->immediate);
    if (expr->op == Op::Reduce && !variable_names_.contains(expr->hash))
      emit_loop(reductions_.at(expr->args[0]->immediate));
    if (const auto it = variable_names_.find(expr->hash); it != variable_names_.end()) return it->second;
    const std::string text = format_term(*expr);
    // The result buffer changes between iterations, so a read of it cannot be hoisted even if its index is invariant.
    const bool in_serial_loop = reads_result_ && invocation_.serial_counter->loop_level;
    return emit_definition(expr, text,
                           in_serial_loop ? invocation_.serial_counter->loop_level : get_scope(expr->loop_level));
  }

  std::string emit_definition(const Expr& expr, const std::string& text, std::int64_t scope) {
    const std::string name = fmt::format("t{}", variable_names_.size());
    scope_code_[scope] += fmt::format("{} {} = {};\n", get_glsl_type_name(expr->type), name, text);
    return variable_names_[expr->hash] = name;
  }

  /// If `is_split` is set, the iterations are divided among the lanes of a subgroup.
  std::string format_loop_header(const Expr& counter, bool is_split) {
    // A GPU may run a subgroup with fewer active lanes than gl_SubgroupSize.
    const char* lane_count = target_.is_cpu ? "int(gl_SubgroupSize)" : "lanes";
    return fmt::format("for (int v{0} = {1}; v{0} < {2}; v{0} += {3}) {{\n", counter->immediate,
                       is_split ? "int(gl_SubgroupInvocationID)" : "0", format_shape_constant(get_extent(counter)),
                       is_split ? lane_count : "1");
  }

  /// Emits the tiled copies of one reduction as a single loop, so that they share common subexpressions.
  void emit_loop(const std::vector<Expr>& reductions) {
    const Expr counter = reductions[0]->args[0];
    std::int64_t scope = 0;
    for (const Expr& reduction : reductions) scope = std::max(scope, get_scope(reduction->loop_level));
    const bool is_split = tiling_.subgroup_strategy == SubgroupStrategy::SplitReduction && scope == 0;
    const std::int64_t trip_count = (get_extent(counter) - 1) / (is_split ? target_.subgroup_size : 1) + 1;
    iteration_count_ += trip_counts_[counter->immediate] = trip_count * (scope ? trip_counts_[scope] : 1);
    std::string updates;
    std::string subgroup_reductions;
    for (const Expr& reduction : reductions) {
      const std::string element = emit_expr(reduction->args[1]);
      const std::string accumulator = emit_definition(reduction, emit_expr(reduction->args[2]), scope);
      updates += fmt::format("{} = {};\n", accumulator, format_operation(reduction->name, {accumulator, element}));
      if (is_split)
        subgroup_reductions +=
            fmt::format("{0} = {1}({0});\n", accumulator,
                        reduction->name == "+" ? "subgroupAdd" : fmt::format("subgroup_{}", reduction->name));
    }
    scope_code_[scope] +=
        format_loop_header(counter, is_split) + scope_code_[counter->immediate] + updates + "}\n" + subgroup_reductions;
  }

  std::string format_store(const TexelStore& store) {
    std::vector<std::string> words;
    for (const Expr& word : store.words) words.push_back(emit_expr(word));
    words.resize(4, "0");
    const std::string condition =
        emit_expr(store.condition) + (shader_.has_checks ? " && fault.x == 0" : "") +
        (tiling_.subgroup_strategy == SubgroupStrategy::SplitReduction ? " && gl_LocalInvocationIndex == 0" : "");
    return fmt::format("if ({}) imageStore(result, {}, uvec4({}));\n", condition, emit_expr(store.texel),
                       fmt::join(words, ", "));
  }

  const InvocationBody& invocation_;
  const Tiling& tiling_;
  const CodegenTarget& target_;
  const bool is_specialized_;
  Shader shader_;
  std::string prologue_;
  std::map<std::int32_t, std::string> push_constant_names_;
  std::unordered_map<std::uint64_t, std::string> variable_names_;  ///< The GLSL variable of each term, by hash.
  // The next three maps are keyed by loop counter id.
  std::map<std::int64_t, std::vector<Expr>> reductions_;
  std::map<std::int64_t, std::string> scope_code_;    ///< The GLSL body of each loop; key 0 is the function scope.
  std::map<std::int64_t, std::int64_t> trip_counts_;  ///< Each multiplied by those of the enclosing loops.
  std::int64_t iteration_count_ = 0;                  ///< The total over all loops of one invocation.
  bool reads_result_ = false;
};

}  // namespace

Shader generate_shader(const InvocationBody& invocation, const Tiling& tiling, const CodegenTarget& target) {
  return ShaderWriter(invocation, tiling, target).write_shader();
}

}  // namespace ptescope::runtime
