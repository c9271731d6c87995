#include "core/backends/mlx/ssa_builder.h"

#include "core/backends/mlx/type_inference.h"

namespace ptescope::backends::mlx {

ValueId SsaBuilder::add_value(Slot slot) {
  return slot.is_tensor ? method_.values.add(make_unknown_tensor()) : method_.values.add(std::int64_t{0});
}

SsaBuilder::Definition SsaBuilder::get_definition(Slot slot) const {
  const auto entry = definitions_.find(slot);
  return entry == definitions_.end() ? Definition() : entry->second;
}

SsaBuilder::Definition SsaBuilder::add_phi(Slot slot) {
  phis_.push_back({slot});
  return {.phi_index = static_cast<int>(phis_.size()) - 1};
}

void SsaBuilder::add_phi_source(Definition phi, int block_index, Definition source) {
  phis_[phi.phi_index].sources.emplace_back(block_index, source);
  if (const ValueId value = phis_[phi.phi_index].value; value != kNoValue)
    add_move(block_index, source, value, /*depth=*/0);
}

ValueId SsaBuilder::resolve_definition(Definition definition, int depth) {
  constexpr int kMaxDepth = 256;
  if (definition.phi_index < 0) return definition.value;
  Phi& phi = phis_[definition.phi_index];
  if (phi.value != kNoValue) return phi.value;
  if (depth > kMaxDepth) throw_error("slot {} depends on more than {} branches", phi.slot.index, kMaxDepth);
  phi.value = add_value(phi.slot);
  for (const auto& [block_index, source] : phi.sources) add_move(block_index, source, phi.value, depth + 1);
  return phi.value;
}

void SsaBuilder::add_move(int block_index, Definition source, ValueId target, int depth) {
  const ValueId value = resolve_definition(source, depth);
  if (value == kNoValue || value == target) return;
  if (const Tensor* tensor = method_.get_tensor(value)) std::get<Tensor>(method_.values[target]).dtype = tensor->dtype;
  blocks[block_index].push_back({MoveCall{value, target}});
}

int SsaBuilder::start_block() {
  blocks.emplace_back();
  return get_block_index();
}

int SsaBuilder::add_jump(ValueId condition) {
  blocks.push_back({{JumpFalseCall{condition}}});
  return start_block() - 1;
}

void SsaBuilder::set_jump_target(int jump_block_index, int target_block_index) {
  std::get<JumpFalseCall>(blocks[jump_block_index].front().call).target = target_block_index;
}

void SsaBuilder::emit_instructions() && {
  std::vector<int> block_starts;
  for (std::vector<Instruction>& block : blocks) {
    block_starts.push_back(std::ssize(method_.instructions));
    method_.instructions.append_range(block | std::views::as_rvalue);
  }
  for (Instruction& instruction : method_.instructions) {
    if (auto* jump = std::get_if<JumpFalseCall>(&instruction.call)) jump->target = block_starts[jump->target];
  }
}

}  // namespace ptescope::backends::mlx
