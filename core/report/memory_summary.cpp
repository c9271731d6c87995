#include "core/report/memory_summary.h"

#include <cmath>

#include "core/analysis/allocator_pools.h"
#include "core/analysis/context_memory.h"

namespace ptescope::report {
namespace {

Json serialize_context_polynomial(const analysis::ContextPolynomial& polynomial) {
  return {{"fixed_bytes", std::llround(polynomial.fixed_bytes)},
          {"bytes_per_token", polynomial.bytes_per_token},
          {"bytes_per_token_squared", polynomial.bytes_per_token_squared}};
}

Json serialize_context_memory(const analysis::Analysis& analysis) {
  const std::optional<analysis::ContextMemory> memory = analysis::estimate_context_memory(analysis);
  if (!memory) return nullptr;
  Json ram = Json::array();
  for (const analysis::ContextPolynomial& polynomial : memory->ram)
    ram.push_back(serialize_context_polynomial(polynomial));
  return {{"context", memory->context_length ? Json(*memory->context_length) : Json()},
          {"prompt_bound_grows", memory->has_proportional_prompt_bound},
          {"ambiguous", memory->is_length_ambiguous},
          {"ram", std::move(ram)},
          {"read_only", serialize_context_polynomial(memory->read_only)}};
}

}  // namespace

Json serialize_memory(const analysis::Analysis& analysis) {
  const analysis::MemoryBudget& budget = analysis.memory;
  Json items = Json::array();
  for (const analysis::MemoryItem& item : budget.items) {
    // An item of 0 bytes is listed only if its size is unknown.
    items.push_back({{"name", item.get_name()},
                     {"bytes", item.bytes > 0 ? Json(item.bytes) : Json()},
                     {"accuracy", analysis::get_accuracy_name(item.accuracy)},
                     {"read_only", item.is_read_only()}});
  }
  return {{"bytes", budget.get_total_bytes()},
          {"ram_bytes", budget.get_ram_bytes()},
          {"ram_bytes_with_weights_cache", budget.get_ram_bytes_with_weights_cache()},
          {"accuracy", analysis::get_accuracy_name(budget.get_accuracy())},
          {"items", std::move(items)},
          {"pools_32_bit", serialize_microcontroller_pools(analysis.methods)},
          {"by_context", serialize_context_memory(analysis)}};
}

Json serialize_microcontroller_pools(std::span<const analysis::MethodAnalysis> methods) {
  const std::optional<analysis::MicrocontrollerPools> pools = analysis::compute_microcontroller_pools(methods);
  if (!pools) return nullptr;
  return {{"method_bytes", pools->sizes.method_bytes},
          {"temporary_bytes", pools->sizes.temporary_bytes},
          {"uncounted_temporary_users", pools->uncounted_temporary_users}};
}

}  // namespace ptescope::report
