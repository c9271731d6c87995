#include "core/runtime/execution.h"

#include <ranges>

#include "core/runtime/lowering/common.h"
#include "core/support/overloaded.h"

namespace ptescope::runtime {
namespace {

/// A flush follows this many traced instructions, which limits the host memory that a trace uses in a long loop.
constexpr int kMaxUnflushedSteps = 20'000;

/// Returns a store with the address and shape of `store`, but without its expression. If `declared` is complex, the
/// result has that dtype and no trailing component dimension.
PendingStore make_output_store(const PendingStore& store, const Tensor& declared) {
  if (!is_complex(declared.dtype))
    return {make_stored_tensor(store.address, store.tensor.get_dtype(), store.tensor.sizes), store.address};
  return {make_stored_tensor(store.address, declared.dtype,
                             Shape(store.tensor.sizes.begin(), store.tensor.sizes.end() - 1)),
          store.address};
}

}  // namespace

Execution::Execution(Executor& executor, const MethodInstance& instance, std::span<const HostValue> inputs,
                     Interpreter::OutputOverrides output_overrides)
    : executor_(executor),
      trace_(inputs,
             [this](const LazyTensor& lazy_tensor) {
               const PendingStore store = make_download_store(lazy_tensor);
               submit_stores({store}, {});
               return read_store(store).data;
             }),
      interpreter_(instance, trace_, std::move(output_overrides)) {
  upload_inputs();
}

void Execution::upload_inputs() {
  const auto upload_tensor = [&](const LazyTensor& lazy_tensor, const Blob& bytes) {
    if (bytes.size() != lazy_tensor.node->get_size_bytes())
      throw_error("an input has {} bytes, but its shape requires {}", bytes.size(), lazy_tensor.node->get_size_bytes());
    executor_.get_gpu().write(executor_.get_buffer(*lazy_tensor.node->address, bytes.size()), bytes.as_bytes());
  };
  for (std::size_t input_index = 0; input_index < trace_.get_inputs().size(); ++input_index) {
    if (const auto& lazy_tensor = trace_.get_uploads()[input_index])
      upload_tensor(*lazy_tensor, std::get<Array>(trace_.get_inputs()[input_index]).data);
  }
  upload_tensor(trace_.get_seed(), Blob::from_vector(std::vector{executor_.allocate_call_seed()}));
}

void Execution::step(const Interpreter::Observer& observer, const std::stop_token& stop) {
  if (stop.stop_requested()) throw_error("the run was stopped");
  const int previous_readback_count = trace_.get_readback_count();
  interpreter_.step(observer);
  // Flush after a readback (a read of tensor data by the host during tracing), because the next readback would
  // otherwise recompute the same values.
  if (trace_.get_readback_count() > previous_readback_count || ++unflushed_step_count_ > kMaxUnflushedSteps)
    flush(stop);
  if (!interpreter_.get_next_instruction()) finish(stop);
}

void Execution::flush(const std::stop_token& stop) {
  unflushed_step_count_ = 0;
  trace_.quantized_rows.clear();
  submit_stores(trace_.write_cache.flush(DeferredWriteCache::FlushScope::AllWrites), stop);
}

void Execution::finish(const std::stop_token& stop) {
  if (outputs_) return;
  const CallFrame& frame = interpreter_.get_frame();
  std::vector<std::variant<HostValue, PendingStore>> outputs;
  std::vector<PendingStore> stores;
  for (const ValueId id : frame.get_method().outputs) {
    if (frame.find_declared_tensor(id)) {
      outputs.emplace_back(stores.emplace_back(make_download_store(frame.read_tensor(id))));
    } else {
      outputs.emplace_back(read_non_tensor(frame, id));
    }
  }
  stores.append_range(std::views::as_rvalue(trace_.write_cache.flush(flush_scope_)));
  trace_.quantized_rows.clear();
  submit_stores(std::move(stores), stop);
  // Retain only the address and shape of each output; its expression would keep the entire trace alive.
  for (auto [output, id] : std::views::zip(outputs, frame.get_method().outputs)) {
    if (auto* store = std::get_if<PendingStore>(&output))
      *store = make_output_store(*store, *frame.find_declared_tensor(id));
  }
  outputs_ = std::move(outputs);
}

void Execution::submit_stores(std::vector<PendingStore> stores, const std::stop_token& stop) {
  if (stores.empty()) return;
  // A trace with a readback cannot be replayed, so its earlier batches are not needed.
  if (trace_.get_readback_count() > 0) batches_.clear();
  try {
    batches_.push_back(executor_.prepare_batch(std::move(stores)));
  } catch (const NodeError& node_error) {
    throw LocatedError(
        interpreter_.add_location(interpreter_.find_source_location(node_error.node_id), node_error.what()));
  }
  run_batch(batches_.back(), stop);
}

void Execution::run_batch(const CommandBatch& batch, const std::stop_token& stop) try {
  if (!timings_) return executor_.run_batch(batch, stop);
  for (std::size_t dispatch_index = 0; const double seconds : executor_.run_batch_timed(batch)) {
    timings_->push_back({interpreter_.find_source_location(batch.node_ids[dispatch_index++]), seconds});
  }
} catch (const NodeError& node_error) {
  throw LocatedError(
      interpreter_.add_location(interpreter_.find_source_location(node_error.node_id), node_error.what()));
}

bool Execution::try_replay(std::span<const HostValue> inputs, const std::stop_token& stop) {
  if (!outputs_ || !trace_.try_rebind_inputs(inputs)) return false;
  upload_inputs();
  for (const CommandBatch& batch : batches_) run_batch(batch, stop);
  return true;
}

PendingStore Execution::make_download_store(const LazyTensor& lazy_tensor) {
  return {
      lazy_tensor,
      {std::make_shared<MemoryRegion>(MemoryRegion{MemoryRegion::Kind::Download, lazy_tensor.node->get_size_bytes()})}};
}

Array Execution::read_store(const PendingStore& store) {
  return {store.tensor.get_dtype(), store.tensor.sizes,
          executor_.get_gpu().read(executor_.get_buffer(store.address, store.tensor.node->get_size_bytes()))};
}

HostValue Execution::read_non_tensor(const CallFrame& frame, ValueId id) {
  if (const auto scalar = frame.find_scalar(id)) {
    if (scalar->symbol) return trace_.specialize_scalar(*scalar);
    return std::visit([](auto value) { return HostValue(value); }, scalar->value);
  }
  if (const auto* text = frame.get_method().get_if<std::string>(id)) return *text;
  if (!frame.get_method().get_if<Null>(id)) throw_error("value {} is a list, which cannot be read", to_index(id));
  return {};
}

HostValue Execution::read_value(const CallFrame& frame, ValueId id) {
  if (to_index(id) >= frame.get_method().values.size())
    throw_error("value index {} is out of range (the method has {} values)", static_cast<int>(id),
                frame.get_method().values.size());
  if (!frame.find_declared_tensor(id)) return read_non_tensor(frame, id);
  flush();
  const LazyTensor current_value = frame.read_tensor(id);
  const Tensor& declared = *frame.find_declared_tensor(id);
  const PendingStore store =
      make_download_store(declared.quantization ? dequantize_tensor(current_value, declared) : current_value);
  if (const auto& address = store.tensor.node->address)
    return read_store(make_output_store({store.tensor, *address}, declared));
  submit_stores({store}, {});
  return read_store(make_output_store(store, declared));
}

std::vector<HostValue> Execution::get_outputs() {
  if (interpreter_.get_next_instruction()) throw_error("the call has not ended");
  finish({});
  std::vector<HostValue> values;
  for (const auto& output : *outputs_) {
    values.push_back(std::visit(Overloaded{[](const HostValue& value) { return value; },
                                           [&](const PendingStore& store) { return HostValue(read_store(store)); }},
                                output));
  }
  return values;
}

}  // namespace ptescope::runtime
