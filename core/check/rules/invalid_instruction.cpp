#include <algorithm>
#include <map>

#include "core/analysis/liveness.h"
#include "core/analysis/shape_inference.h"
#include "core/check/rules/kernel_scope.h"
#include "core/check/rules/rules.h"
#include "core/ops/call_validator.h"
#include "core/program/operands.h"

namespace ptescope::check::rules {
namespace {

constexpr const char* kReexportFix =
    "Export again with the stock exporter. If a custom pass or another tool edited the program, correct that.";

bool is_optional_parameter(const ops::OperatorDef& def, std::size_t index) {
  const ops::Preconditions* preconditions = ops::find_preconditions(def);
  return preconditions && (preconditions->parameters[index].types & ops::get_value_type(Null())) != 0;
}

/// Finds the instructions of one method or nested program that the ExecuTorch runtime cannot execute.
class InstructionChecker {
 public:
  InstructionChecker(const KernelScope& scope, const Target& target)
      : scope_(scope),
        method_(*scope.analysis->method),
        target_(target),
        max_shapes_(analysis::infer_max_shapes(method_)),
        validator_(max_shapes_),
        has_memory_(method_.values.size()),
        is_unplanned_output_(method_.values.size()),
        is_undefined_scalar_(method_.values.size()) {}

  void report(Findings& findings) && {
    find_initial_memory();
    find_undefined_scalars();
    for (; index_ < std::ssize(method_.instructions); ++index_)
      std::visit([&](const auto& call) { check(call); }, method_.instructions[index_].call);
    for (auto& [subject, finding] : findings_by_subject_) {
      if (finding.locations.size() > 1)
        finding.message += fmt::format(" In total, {} are affected.", format_count(finding.locations.size(), "call"));
      findings.push_back(std::move(finding));
    }
  }

 private:
  /// Sets `has_memory_` for the start of a call. The host supplies the unplanned inputs, outputs and named buffers.
  void find_initial_memory() {
    for (const ValueId id : method_.values.get_ids()) {
      const Tensor* tensor = method_.get_tensor(id);
      has_memory_[to_index(id)] = !tensor || tensor->placement || tensor->has_data() || !tensor->name.empty() ||
                                  tensor->dynamism == ShapeDynamism::Unbounded || tensor->get_size_bytes() == 0;
    }
    for (const ValueId input : method_.inputs) has_memory_[to_index(input)] = true;
    for (const ValueId output : method_.outputs) {
      is_unplanned_output_[to_index(output)] = is_unplanned_output_[to_index(output)] || !has_memory_[to_index(output)];
      has_memory_[to_index(output)] = true;
    }
  }

  /// Sets `is_undefined_scalar_` for the start of a call. A loop counter legitimately starts from its value in the
  /// file, so a method with jumps has no undefined scalars.
  void find_undefined_scalars() {
    if (analysis::has_jumps(method_)) return;
    for (const Instruction& instruction : method_.instructions) {
      const KernelCall* call = instruction.get_kernel_call();
      if (call && method_.operators[call->op].get_kind() == OperatorKind::Scalar)
        is_undefined_scalar_[to_index(call->result)] = true;
    }
    for (const ValueId input : method_.inputs) is_undefined_scalar_[to_index(input)] = false;
  }

  void require_defined_scalars(const KernelCall& call) {
    for (const ValueId argument : call.args) {
      for_each_list_item(method_, argument, [&](ValueId item) {
        if (!is_undefined_scalar_[to_index(item)]) return;
        add_error(
            "undefined scalar",
            fmt::format("reads %{} before an instruction computes it, and so gets its value from the previous call",
                        to_index(item)),
            kReexportFix, RuntimeEffect::WrongValues);
      });
    }
    if (call.result != kNoValue) is_undefined_scalar_[to_index(call.result)] = false;
  }

  /// Adds the current instruction to the finding about `subject`. Of its instructions, the first with the highest
  /// severity provides the text.
  void add_fault(std::string subject, Finding fault) {
    // A branch may never be taken.
    if (index_ < branch_end_index_ && fault.certainty == Certainty::Proved) fault.certainty = Certainty::Inferred;
    Finding& finding = findings_by_subject_[subject];
    if (finding.locations.empty() || fault.severity < finding.severity) {
      fault.message = fmt::format("{} {}.", scope_.describe_instruction(index_), fault.message);
      fault.method = scope_.method_name;
      fault.subject = std::move(subject);
      fault.locations = std::move(finding.locations);
      finding = std::move(fault);
    }
    finding.locations.push_back(scope_.get_location(index_));
  }

  void add_error(std::string subject, std::string message, std::string fix = kReexportFix,
                 RuntimeEffect effect = RuntimeEffect::FailsToRun) {
    add_fault(std::move(subject), {.severity = Severity::Error,
                                   .certainty = Certainty::Proved,
                                   .message = std::move(message),
                                   .fix = std::move(fix),
                                   .effect = effect});
  }

  /// A kernel may treat an optional tensor without memory as None, so for `is_optional` it need not crash.
  void require_memory(ValueId argument, std::string_view parameter, bool is_optional = false) {
    for_each_list_item(method_, argument, [&](ValueId item) {
      if (has_memory_[to_index(item)]) return;
      add_error("no memory",
                fmt::format("accesses a null pointer: {}, %{} {}, has no planned memory and no data, and is not an "
                            "input, an output or a named buffer",
                            parameter, to_index(item), describe_value(method_, item)),
                "If the tensor is a buffer that alloc_mutable_buffers=False left unplanned, export with "
                "emit_mutable_buffer_names=True, so that the host can supply it. Otherwise use the default memory "
                "planner.",
                is_optional ? RuntimeEffect::WrongValues : RuntimeEffect::FailsToRun);
      has_memory_[to_index(item)] = true;  // Only its first access is reported.
    });
  }

  void check(const KernelCall& call) {
    const Operator& op = method_.operators[call.op];
    require_defined_scalars(call);
    if (!op.spec) return check_argument_count(call);
    const ops::OperatorDef& def = ops::get_def(op);
    if (const auto violation = validator_.validate(index_)) add_violation(def, *violation);
    check_resized_input(def, call);
    if (def.has(ops::Trait::UpdatesSelf) && method_.get_tensor(call.result))
      check_replacement(call.args[0], call.result);
    if (def.kind == OperatorKind::View || def.has(ops::Trait::UpdatesSelf))
      has_memory_[to_index(call.result)] = has_memory_[to_index(call.args[0])];
    const Tensor* result = method_.get_tensor(call.result);
    const bool accesses_no_element = def.kind == OperatorKind::View ||
                                     (result && result->get_size_bytes() == 0 && !def.has(ops::Trait::HasDummyOutput));
    for (std::size_t index = 0; index < call.args.size() && !accesses_no_element; ++index) {
      const Parameter& parameter = def.parameters[index];
      const bool is_dummy = parameter.access == AccessKind::Write &&
                            (def.has(ops::Trait::HasDummyOutput) || def.has(ops::Trait::ReturnsUninitialized) ||
                             (def.has(ops::Trait::SkipsUnplannedIndices) && parameter.name == "indices"));
      if (parameter.access != AccessKind::ShapeOnly && !is_dummy)
        require_memory(call.args[index], parameter.name, is_optional_parameter(def, index));
    }
  }

  /// Reports a dynamic tensor that is both an input and a result of a kernel that cannot run in place. The kernel
  /// resizes the result first, which changes the shape of the input too.
  void check_resized_input(const ops::OperatorDef& def, const KernelCall& call) {
    if (def.in_place != ops::InPlaceSafety::Unsafe || def.kind == OperatorKind::View ||
        def.kind == OperatorKind::Update || def.has(ops::Trait::UpdatesSelf) || def.has(ops::Trait::HasDummyOutput))
      return;
    if (call.result == kNoValue) return;
    for_each_list_item(method_, call.result, [&](ValueId result) {
      const Tensor* tensor = method_.get_tensor(result);
      if (!tensor || tensor->dynamism == ShapeDynamism::Static || tensor->get_size_bytes() == 0) return;
      for (std::size_t index = 0; index < call.args.size(); ++index) {
        if (call.args[index] != result || def.parameters[index].access != AccessKind::Read) continue;
        add_error("result is an input",
                  fmt::format("resizes and overwrites its own input {}, %{}, and so may fail or compute wrong values",
                              def.parameters[index].name, to_index(result)),
                  kReexportFix, RuntimeEffect::WrongValues);
        return;
      }
    });
  }

  /// Checks a call whose operator has no `spec`: it is unknown, or the reader found a call with other arguments.
  void check_argument_count(const KernelCall& call) {
    const ops::OperatorDef* def = ops::find_operator(method_.operators[call.op].get_full_name());
    if (!def || def->preconditions.empty()) return;
    const bool has_return_slot = !def->has(ops::Trait::NoReturnSlot);
    if (call.args.size() == def->parameters.size() && (!has_return_slot || call.result != kNoValue)) return;
    add_violation(*def, {ops::Violation::Kind::ArgumentType,
                         fmt::format("the kernel takes {}, but the call has {}",
                                     format_count(def->parameters.size(), "argument"), call.args.size())});
  }

  void add_violation(const ops::OperatorDef& def, const ops::Violation& violation) {
    using enum ops::Violation::Kind;
    // A branch whose condition tests a size may be unreachable at the maximum shapes.
    if (violation.depends_on_input_shapes && index_ < branch_end_index_) return;
    Finding fault{.severity = Severity::Error,
                  .certainty = Certainty::Proved,
                  .fix =
                      "Change the arguments in the model, or delegate the operator. If a custom pass or another "
                      "tool edited the program, correct that.",
                  .effect = RuntimeEffect::FailsToRun};
    std::string outcome = "fails in ExecuTorch 1.7";
    if (violation.kind == DTypeRelation)
      fault.fix = "Convert the operator's operands, and its module's parameters and buffers, to one dtype with .to().";
    if (violation.kind == ArgumentType || violation.kind == ResultShape) fault.fix = kReexportFix;
    if ((violation.kind == ArgumentType || violation.kind == Rank) && ops::is_vendor_library(def.library)) {
      // The signatures of these kernels change between releases.
      if (is_runtime_before(target_, "1.7")) return;
      fault.severity = target_.runtime_version ? Severity::Error : Severity::Warning;
      fault.certainty = Certainty::TargetDependent;
      fault.fix = "Export again, or run the file with the release that exported it.";
    }
    if (violation.enforcement == ops::Enforcement::None) {
      outcome = "is invalid, and may silently compute wrong values";
      fault.effect = RuntimeEffect::WrongValues;
    } else if (violation.enforcement != ops::Enforcement::AllKernels) {
      const bool is_portable = violation.enforcement == ops::Enforcement::PortableKernel;
      outcome += is_portable ? " with the portable kernel" : " with the optimized kernel";
      fault.severity = get_kernel_specific_severity(target_, is_portable);
      fault.certainty = Certainty::TargetDependent;
    }
    if (violation.depends_on_input_shapes) {
      outcome += " if the inputs have their maximum shapes";
      // The maxima of independent sizes need not be valid together, and the file does not record their relation.
      if (violation.kind != ResultShape && validator_.count_dynamic_inputs() > 1) {
        fault.severity = Severity::Warning;
        fault.certainty = Certainty::Inferred;
        fault.fix = "Give related dimensions one torch.export.Dim, or maxima that are valid together.";
      }
    }
    fault.message = fmt::format("{}: {}", outcome, violation.description);
    add_fault(std::string(def.name), std::move(fault));
  }

  void check(const DelegateCall& call) {
    for (const ValueId argument : call.args) require_memory(argument, "an argument");
  }

  void check(const MoveCall& call) {
    if (is_unplanned_output_[to_index(call.to)]) {
      add_error(
          "unplanned branch output",
          "replaces an unplanned output with a tensor of its branch. The host's buffer is not written, and "
          "set_output_data_ptr then attaches it to that tensor, which a later call writes after the host has "
          "freed the buffer",
          "Export with alloc_graph_output=True, or return a value that is computed from the result of torch.cond, "
          "such as result * 1.",
          RuntimeEffect::WrongValues);
    } else {
      check_replacement(call.from, call.to);
    }
    validator_.value_types[call.to] = validator_.value_types[call.from];
    has_memory_[to_index(call.to)] = has_memory_[to_index(call.from)];
  }

  /// Checks that later instructions, which expect the value `to` as it is declared, can use `from` instead.
  void check_replacement(ValueId from, ValueId to) {
    const Tensor *source = method_.get_tensor(from), *destination = method_.get_tensor(to);
    if (source && destination ? is_compatible_move(*source, *destination) : source == destination) return;
    add_error("move",
              fmt::format("replaces a value that is declared as {} with {}", describe_value(method_, to),
                          describe_value(method_, from)),
              kReexportFix, RuntimeEffect::WrongValues);
  }

  static bool is_compatible_move(const Tensor& source, const Tensor& destination) {
    const bool is_static = source.dynamism == ShapeDynamism::Static && destination.dynamism == ShapeDynamism::Static;
    return source.dtype == destination.dtype && source.sizes.size() == destination.sizes.size() &&
           (!is_static || source.sizes == destination.sizes);
  }

  void check(const JumpFalseCall& call) {
    const Tensor* tensor = method_.get_tensor(call.condition);
    const ops::ValueTypeSet types = validator_.value_types[call.condition];
    const bool is_bool_tensor = tensor && tensor->dtype == DType::Bool && types == ops::get_value_type(*tensor);
    const auto* literal = max_shapes_.is_computed(call.condition) ? nullptr : method_.get_if<bool>(call.condition);
    if (!is_bool_tensor && (types & ops::get_value_type(false)) == 0) {
      add_error("jump", fmt::format("fails: its condition must be a Bool or a bool tensor, but is {}",
                                    describe_value(method_, call.condition)));
    } else if (literal && !*literal && call.target <= index_ && !has_exit(call.target, index_)) {
      add_error("jump", "always jumps back, and the loop has no exit");
    }
    require_memory(call.condition, "its condition");
    branch_end_index_ = std::max(branch_end_index_, call.target);
    if (call.target <= index_) return;
    while (!forward_jumps_.empty() && forward_jumps_.back().second <= call.target) forward_jumps_.pop_back();
    forward_jumps_.emplace_back(index_, call.target);
  }

  /// Whether a jump at an index from `first_index` on, before the current instruction, leads past `last_index`.
  bool has_exit(int first_index, int last_index) const {
    const auto jump = std::ranges::lower_bound(forward_jumps_, first_index, {}, &std::pair<int, int>::first);
    return jump != forward_jumps_.end() && jump->second > last_index;
  }

  void check(const FreeCall& call) {
    const Tensor* tensor = method_.get_tensor(call.value);
    if (!tensor) {
      add_error("free", fmt::format("fails: it frees {}, which is not a Tensor", describe_value(method_, call.value)));
    } else if (tensor->dynamism != ShapeDynamism::Unbounded && tensor->get_size_bytes() > 0) {
      add_error("free", fmt::format("sets the data pointer of %{} to null, also for later calls", to_index(call.value)),
                kReexportFix, RuntimeEffect::WrongValues);
    }
  }

  const KernelScope& scope_;
  const Method& method_;
  const Target& target_;
  ops::SymbolicShapes max_shapes_;
  ops::CallValidator validator_;
  int index_ = 0;             ///< The index of the current instruction.
  int branch_end_index_ = 0;  ///< A jump may skip each instruction between the current one and this index.
  /// The index and the target of each forward jump so far whose target exceeds those of all later jumps.
  std::vector<std::pair<int, int>> forward_jumps_;
  std::vector<bool> has_memory_;  ///< Per value: false for a tensor whose data pointer is currently null.
  std::vector<bool> is_unplanned_output_;
  std::vector<bool> is_undefined_scalar_;  ///< Per value: true until the scalar operator that computes it has run.
  std::map<std::string, Finding> findings_by_subject_;
};

}  // namespace

void check_invalid_instruction(const analysis::Analysis& analysis, const Target& target, Findings& findings) {
  for (const KernelScope& scope : get_kernel_scopes(analysis)) InstructionChecker(scope, target).report(findings);
}

}  // namespace ptescope::check::rules
