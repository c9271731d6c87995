#include "core/analysis/method_metadata.h"

#include <algorithm>

#include "core/ops/operator_def.h"
#include "core/program/backend_traits.h"

namespace ptescope::analysis {
namespace {

/// Replays the allocations of `Method::init` in ExecuTorch's runtime/executor/method.cpp, in order. It sums them both
/// as a bump allocator and as glibc's `malloc` would.
class MethodLoadSimulator {
 public:
  /// Unless `has_temporary_pool`, the kernels are resolved with memory from the method allocator.
  MethodLoadSimulator(const Method& method, PointerSize pointer_size, bool has_temporary_pool)
      : method_(method), pointer_bytes_(to_index(pointer_size)), has_temporary_pool_(has_temporary_pool) {
    load_values();
    load_delegates();
    load_instructions();
  }

  AllocatorPoolSizes get_pool_sizes() const { return pool_sizes_; }
  std::uint64_t get_heap_bytes() const { return heap_bytes_; }

 private:
  // The sizes of the runtime's types that do not depend on the pointer size. The others are given in pointers below.
  static constexpr std::uint64_t kEValueBytes = 16, kFreeableBufferBytes = 40;
  /// `kTensorDimensionLimit`.
  static constexpr std::uint64_t kMaxRank = 16;
  /// The pointers in a `TensorImpl`, a `BoxedEvalueList`, a `Span` or `ArrayRef`, a `TensorMeta`, and so on.
  static constexpr std::uint64_t kTensorImplPointers = 8, kBoxedListPointers = 3, kSpanPointers = 2,
                                 kTensorMetaPointers = 3, kCompileSpecPointers = 3, kChainPointers = 4,
                                 kOptionalTensorPointers = 2, kDelegatePointers = 5;

  void allocate(std::uint64_t bytes, std::uint64_t alignment) {
    // A chunk has an 8-byte header, and its size is a multiple of 16 and at least 32. `MallocMemoryAllocator` also
    // keeps each address in a vector.
    heap_bytes_ += std::max<std::uint64_t>(align_up(bytes + 8, 16), 32) + pointer_bytes_;
    pool_sizes_.method_bytes = align_up(pool_sizes_.method_bytes, alignment) + bytes;
  }
  void allocate_pointers(std::uint64_t count) { allocate(count * pointer_bytes_, pointer_bytes_); }
  /// Allocates `count` structs that each hold a `FreeableBuffer` and `pointer_count` pointers.
  void allocate_buffer_holders(std::uint64_t count, std::uint64_t pointer_count) {
    allocate(count * align_up(kFreeableBufferBytes + pointer_count * pointer_bytes_, 8), 8);
  }

  void load_tensor(const Tensor& tensor) {
    const std::uint64_t rank = tensor.sizes.size();
    // The sizes and the dim order of a static tensor stay in the file.
    if (tensor.dynamism != ShapeDynamism::Static) {
      allocate(rank * sizeof(std::int32_t), sizeof(std::int32_t));
      allocate(rank, 1);
    }
    allocate(rank * sizeof(std::int32_t), sizeof(std::int32_t));  // The strides.
    allocate_pointers(kTensorImplPointers);
  }

  void load_values() {
    allocate(method_.values.size() * kEValueBytes, 8);
    if (!method_.inputs.empty()) allocate(method_.inputs.size(), 1);
    const std::uint64_t external_constant_count = std::ranges::count_if(method_.values, [](const Value& value) {
      const auto* tensor = std::get_if<Tensor>(&value);
      return tensor && tensor->source == DataSource::External && !tensor->placement;
    });
    if (external_constant_count > 0) allocate_buffer_holders(external_constant_count, /*pointer_count=*/1);
    for (const Value& value : method_.values) {
      if (const auto* tensor = std::get_if<Tensor>(&value)) {
        load_tensor(*tensor);
      } else if (const auto* integers = std::get_if<IntList>(&value)) {
        allocate_pointers(integers->items.size());
        allocate(integers->items.size() * sizeof(std::int64_t), sizeof(std::int64_t));
        allocate_pointers(kBoxedListPointers);
      } else if (const auto* tensors = std::get_if<TensorList>(&value)) {
        allocate_pointers(tensors->items.size());
        allocate_pointers(tensors->items.size() * (tensors->has_optional_items ? kOptionalTensorPointers : 1));
        allocate_pointers(kBoxedListPointers);
      } else if (std::holds_alternative<std::string>(value) || std::holds_alternative<std::vector<double>>(value) ||
                 std::holds_alternative<std::vector<bool>>(value)) {
        allocate_pointers(kSpanPointers);
      }
    }
  }

  void load_delegates() {
    allocate_buffer_holders(method_.delegates.size(), kDelegatePointers);
    for (const Delegate& delegate : method_.delegates)
      allocate_pointers(delegate.compile_specs.size() * kCompileSpecPointers);
  }

  void load_kernel_call(const KernelCall& call) {
    const std::uint64_t argument_count = call.args.size() + (call.result != kNoValue);
    allocate_pointers(argument_count);
    pool_sizes_.temporary_bytes =
        std::max(pool_sizes_.temporary_bytes, argument_count * (kTensorMetaPointers * pointer_bytes_ + kMaxRank));
    if (has_temporary_pool_) return;
    allocate_pointers(argument_count * kTensorMetaPointers);
    const auto copy_dim_order = [&](ValueId id) {
      if (const Tensor* tensor = method_.get_tensor(id)) allocate(tensor->sizes.size(), 1);
    };
    std::ranges::for_each(call.args, copy_dim_order);
    copy_dim_order(call.result);
  }

  void load_instructions() {
    // The exporter writes one chain, which has a kernel pointer and a span of arguments per instruction.
    allocate_pointers(kChainPointers);
    allocate_pointers(method_.instructions.size());
    allocate_pointers(method_.instructions.size() * kSpanPointers);
    for (const Instruction& instruction : method_.instructions) {
      if (const KernelCall* call = instruction.get_kernel_call()) load_kernel_call(*call);
      if (const DelegateCall* call = instruction.get_delegate_call()) {
        allocate_pointers(call->args.size());
        if (!call->scratch.empty()) allocate_pointers(call->scratch.size() * kSpanPointers);
      }
    }
  }

  const Method& method_;
  std::uint64_t pointer_bytes_;
  bool has_temporary_pool_;
  AllocatorPoolSizes pool_sizes_;
  std::uint64_t heap_bytes_ = 0;
};

}  // namespace

AllocatorPoolSizes compute_allocator_pool_sizes(const Method& method, PointerSize pointer_size) {
  return MethodLoadSimulator(method, pointer_size, /*has_temporary_pool=*/true).get_pool_sizes();
}

std::uint64_t estimate_heap_metadata_bytes(const Method& method) {
  // A `Module`'s temporary allocator reports a size of 0, so the runtime does not use it for loading.
  return MethodLoadSimulator(method, PointerSize::EightBytes, /*has_temporary_pool=*/false).get_heap_bytes();
}

bool is_microcontroller_delegate(const Delegate& delegate) {
  return get_backend_traits(delegate.backend).runs_on_microcontroller;
}

bool is_microcontroller_program(const Program& program) {
  const auto is_vendor_kernel = [](const Operator& op) { return ops::is_vendor_library(ops::get_def(op).library); };
  return std::ranges::any_of(program.methods, [&](const Method& method) {
    return std::ranges::any_of(method.operators, is_vendor_kernel) ||
           std::ranges::any_of(method.delegates, is_microcontroller_delegate);
  });
}

}  // namespace ptescope::analysis
