// Measures the memory that the stock ExecuTorch runtime takes for a program, and prints a number of bytes.
//
// memory_probe PROGRAM pool TEMPORARY_BYTES: what loading `forward` takes from a fixed-size method allocator, given a
//     temporary allocator of that size.
// memory_probe PROGRAM heap|heap-with-weights-cache: the growth of the heap over loading every method and calling it
//     once, on inputs of zeros at their upper bounds.
#include <cstdint>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/backend/interface.h>
#include <malloc.h>

namespace {

using executorch::extension::Module;
using executorch::runtime::Error;
using executorch::runtime::MemoryAllocator;

bool print_pool_size(const char* path, std::uint32_t temporary_bytes) {
  constexpr std::uint32_t kMethodPoolBytes = 16 << 20;
  const std::unique_ptr<std::uint8_t[]> buffer(new std::uint8_t[kMethodPoolBytes + temporary_bytes]);
  auto method_allocator = std::make_unique<MemoryAllocator>(kMethodPoolBytes, buffer.get());
  const MemoryAllocator& method_pool = *method_allocator;
  Module module(path, Module::LoadMode::Mmap, /*event_tracer=*/nullptr, std::move(method_allocator),
                std::make_unique<MemoryAllocator>(temporary_bytes, buffer.get() + kMethodPoolBytes));
  if (module.load_method("forward") != Error::Ok) return false;
  std::cout << method_pool.used_size() << '\n';
  return true;
}

std::int64_t get_heap_bytes() {
  const auto statistics = mallinfo2();
  return statistics.uordblks + statistics.hblkhd;
}

bool call_with_zeros(Module& module, const std::string& method) {
  const auto meta = module.method_meta(method);
  std::vector<executorch::extension::TensorPtr> tensors;
  std::vector<executorch::runtime::EValue> inputs;
  for (std::size_t index = 0; index < meta->num_inputs(); ++index) {
    const auto input = meta->input_tensor_meta(index);
    tensors.push_back(
        executorch::extension::zeros({input->sizes().begin(), input->sizes().end()}, input->scalar_type()));
    inputs.emplace_back(*tensors.back());
  }
  return module.execute(method, inputs).ok();
}

bool print_heap_growth(const char* path, bool uses_weights_cache) {
  executorch::runtime::BackendOptions<1> options;
  options.set_option("weight_cache_enabled", uses_weights_cache);
  if (executorch::runtime::set_option("XnnpackBackend", options.view()) != Error::Ok) return false;
  // Without separately mapped blocks, no size is rounded up to whole pages.
  mallopt(M_MMAP_MAX, 0);
  std::int64_t growth_bytes = 0;
  // The first round also counts what the libraries allocate once, such as their threads.
  for (int round = 0; round < 2; ++round) {
    const std::int64_t baseline_bytes = get_heap_bytes();
    Module module(path, Module::LoadMode::Mmap);
    const auto methods = module.method_names();
    if (!methods.ok()) return false;
    for (const std::string& method : *methods) {
      if (!call_with_zeros(module, method)) return false;
    }
    growth_bytes = get_heap_bytes() - baseline_bytes;
  }
  std::cout << growth_bytes << '\n';
  return true;
}

}  // namespace

int main(int argument_count, char** arguments) {
  const std::string mode = argument_count > 2 ? arguments[2] : "";
  if (mode == "pool" && argument_count == 4) return print_pool_size(arguments[1], std::stoul(arguments[3])) ? 0 : 1;
  if (mode == "heap" || mode == "heap-with-weights-cache")
    return print_heap_growth(arguments[1], mode != "heap") ? 0 : 1;
  return 2;  // Usage error.
}
