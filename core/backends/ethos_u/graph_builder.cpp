#include "core/backends/ethos_u/graph_builder.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "core/backends/ethos_u/region_tensors.h"
#include "core/backends/flatbuffer_payload.h"
#include "core/ops/operator_def.h"
#include "core/program/tensor_encoding.h"

namespace ptescope::backends::ethos_u {
namespace {

/// The values of an instruction's tensor parameters. kNoValue means None.
struct OperandValues {
  ValueId input = kNoValue;
  ValueId other = kNoValue;
  ValueId accumulator = kNoValue;  ///< For a scatter, the previous contents of the destination.
  ValueId weight = kNoValue;
  ValueId scales = kNoValue;
  ValueId weight_buffer = kNoValue;  ///< The copy in RAM of `weight` and `scales`.
  ValueId table = kNoValue;
  ValueId out = kNoValue;
};

/// A DMA transfer of contiguous bytes from the weight region.
struct WeightTransfer {
  const NpuOperation* operation = nullptr;
  std::size_t instruction_index = 0;
  std::vector<ValueId> streams = {};  ///< The weights and scales that operations read from the copy.
};

FeatureMap get_io_range(const IoRecord& record) {
  return make_byte_range(static_cast<Region>(record.region), record.offset, record.tensor.get_size_bytes());
}

bool is_weight_transfer(const NpuOperation& operation) {
  return operation.name == "dma" && operation.input.map->region == Region::Weights &&
         operation.input.map->shape.height * operation.input.map->shape.width == 1;
}

class NpuGraphBuilder {
 public:
  explicit NpuGraphBuilder(const NpuMemory& memory) : memory_(memory) {
    method_.name = "Ethos-U command stream";
    method_.graph_traits = {.is_backend_graph = true, .has_vendor_placements = true};
    get_or_add_region(Region::Scratch);
    if (memory.min_fast_scratch_bytes > 0) get_or_add_region(Region::FastScratch);
    if (memory.state) get_or_add_region(Region::PersistentState);
    for (const IoRecord& record : memory.inputs) {
      Tensor input = record.tensor;
      input.name = fmt::format("input {}", method_.inputs.size());
      const FeatureMap range = get_io_range(record);
      method_.inputs.push_back(get_or_add_region(range.region).add_write(range, std::move(input)));
    }
    none_ = method_.values.add(Null());
  }

  void add_operation(const NpuOperation& operation) {
    const std::string full_name = "ethos_u::" + operation.name;
    const OperandValues values = add_operand_values(operation);
    KernelCall call;
    if (const ops::OperatorDef* def = ops::find_operator(full_name)) {
      call.op = ops::get_or_add_operator(method_, full_name);
      for (const Parameter& parameter : def->parameters) {
        const ValueId argument = add_argument(parameter.name, operation, values);
        call.args.push_back(argument == kNoValue ? none_ : argument);
      }
    } else {
      call = {get_or_add_opaque_operator(method_, full_name), {values.input, values.accumulator}, values.out};
      std::erase(call.args, kNoValue);
    }
    method_.instructions.push_back({std::move(call)});
  }

  /// Adds one instruction that reads every input and writes every output.
  void add_opaque_commands() {
    TensorList results;
    for (const IoRecord& record : memory_.outputs) {
      const FeatureMap range = get_io_range(record);
      results.items.push_back(get_or_add_region(range.region).add_write(range, record.tensor));
    }
    method_.instructions.push_back({KernelCall{get_or_add_opaque_operator(method_, "ethos_u::commands"), method_.inputs,
                                               method_.values.add(std::move(results))}});
  }

  Method finish() && {
    for (const IoRecord& record : memory_.outputs) {
      Tensor output = record.tensor;
      output.name = fmt::format("output {}", method_.outputs.size());
      const FeatureMap range = get_io_range(record);
      method_.outputs.push_back(get_or_add_region(range.region).add_output(range, std::move(output)));
    }
    for (const auto& [copy, transfer] : weight_transfers_) {
      const ValueId source = transfer.streams.empty() ? add_constant_operand(*transfer.operation->input.map)
                                                      : make_tensor_argument(transfer.streams);
      std::get<KernelCall>(method_.instructions[transfer.instruction_index].call).args[0] = source;
    }
    for (const auto [region, arena] : std::views::zip(arena_regions_, method_.arenas)) finish_region(region, arena);
    return std::move(method_);
  }

 private:
  /// Adds the region's arena on first use.
  RegionTensors& get_or_add_region(Region region) {
    if (region == Region::Weights) throw_error("a result or an input is in the read-only weight region");
    const auto [entry, is_new] = region_tensors_.try_emplace(region, method_, method_.arenas.size() + 1);
    if (is_new) {
      method_.arenas.push_back({.name = get_region_name(region)});
      arena_regions_.push_back(region);
    }
    return entry->second;
  }

  /// Sets the size of `arena`, and adds the tensors that the writes to `region` are slices of.
  void finish_region(Region region, Arena& arena) {
    RegionTensors& tensors = region_tensors_.at(region);
    const std::uint64_t end_offset = tensors.get_end_offset();
    if (region == Region::Scratch) {
      arena.bytes = memory_.scratch_bytes;
    } else if (region == Region::PersistentState) {
      arena.bytes = memory_.state ? memory_.state->get_size_bytes() : 0;
    } else {
      arena.bytes = std::max(end_offset, region == Region::FastScratch ? memory_.min_fast_scratch_bytes : 0);
    }
    if (end_offset > arena.bytes)
      throw_error("an operand ends at offset {} of the {} region, whose size is {}", end_offset, arena.name,
                  arena.bytes);
    if (region == Region::PersistentState && memory_.state) {
      tensors.add_whole_state(*memory_.state);
    } else {
      tensors.add_whole_tensors();
    }
  }

  /// Returns the constant in `range` of the weight region. `tensor` describes it if it is new. `encoding_name` is
  /// empty if the bytes are the tensor's elements in contiguous order.
  ValueId add_constant(const StridedRange& range, Tensor tensor, std::string_view encoding_name) {
    const auto [entry, is_new] = constants_.try_emplace({range.begin, range.run_bytes, tensor.dtype, tensor.sizes});
    if (!is_new) return entry->second;
    if (!encoding_name.empty())
      tensor.encoding = std::make_shared<TensorEncoding>(std::string(encoding_name), range.run_bytes);
    tensor.source = memory_.weight_source;
    if (memory_.weights) {
      if (!memory_.weights->has_range(range.begin, range.run_bytes))
        throw_error("an operand ends at offset {} of the weights, whose size is {}", range.get_end(),
                    memory_.weights->size());
      tensor.data = memory_.weights->slice(range.begin, range.run_bytes);
    }
    return entry->second = method_.values.add(std::move(tensor));
  }

  ValueId add_constant_operand(const FeatureMap& map) {
    const StridedRange bounds = get_bounding_range(get_tile_ranges(map));
    Tensor tensor = make_operand_tensor(map);
    const bool is_row_major = map.shape.height == 1 || map.shape.width == 1 || map.strides.height > map.strides.width;
    const bool is_dense = !map.is_nhcwb16 && is_row_major && tensor.get_size_bytes() == bounds.run_bytes;
    return add_constant(bounds, std::move(tensor), is_dense ? "" : map.is_nhcwb16 ? "NHCWB16" : "strided");
  }

  /// Removes duplicates from `values`. Returns kNoValue if none remains, the value if one does, and otherwise a new
  /// list.
  ValueId make_tensor_argument(std::vector<ValueId> values) {
    std::ranges::sort(values);
    values.erase(std::unique(values.begin(), values.end()), values.end());
    if (values.size() > 1) return method_.values.add(TensorList{std::move(values)});
    return values.empty() ? kNoValue : values.front();
  }

  ValueId add_read(const std::optional<FeatureMap>& map) {
    if (!map) return kNoValue;
    if (map->region == Region::Weights) return add_constant_operand(*map);
    if (!is_internal(map->region)) return make_tensor_argument(get_or_add_region(map->region).add_read(*map));
    const auto entry = internal_values_.find({map->region, map->tile_offsets[0]});
    return entry == internal_values_.end() ? kNoValue : entry->second;
  }

  ValueId add_read(const NpuOperand& operand) {
    return operand.scalar ? intern_int(*operand.scalar) : add_read(operand.map);
  }

  ValueId add_result(const NpuOperation& operation) {
    if (!operation.output) return kNoValue;
    const FeatureMap& map = *operation.output;
    Tensor result = make_operand_tensor(map);
    result.name = fmt::format("{} #{}", operation.name, method_.instructions.size());
    if (is_internal(map.region))
      return internal_values_[{map.region, map.tile_offsets[0]}] = method_.values.add(std::move(result));
    return get_or_add_region(map.region).add_write(map, std::move(result), operation.name == "dma_scatter");
  }

  /// Returns the constants that `streams` hold or are copies of, and appends the copies to `buffers`. A stream outside
  /// the weight region has no constant unless one WeightTransfer wrote it. `tensor` describes the decoded contents of
  /// all streams, and its axis 0 is the output channels.
  ValueId add_streams(const std::vector<FeatureMap>& streams, const Tensor& tensor, std::string_view encoding_name,
                      std::vector<ValueId>& buffers) {
    std::vector<std::pair<StridedRange, WeightTransfer*>> sources;
    for (const FeatureMap& stream : streams) {
      StridedRange range = get_tile_ranges(stream).front();
      WeightTransfer* transfer = nullptr;
      if (stream.region != Region::Weights) {
        const std::vector<ValueId> copies = get_or_add_region(stream.region).add_read(stream);
        buffers.append_range(copies);
        const auto entry = weight_transfers_.find(copies.front());
        if (copies.size() > 1 || entry == weight_transfers_.end()) continue;
        transfer = &entry->second;
        range.begin += transfer->operation->input.map->tile_offsets[0] - transfer->operation->output->tile_offsets[0];
      }
      // Adjacent streams, such as those of a U85's weight decoders, are merged into one constant: together they encode
      // all output channels.
      if (!sources.empty() && sources.back().first.get_end() == range.begin && sources.back().second == transfer) {
        sources.back().first.run_bytes += range.run_bytes;
      } else {
        sources.emplace_back(range, transfer);
      }
    }
    std::vector<ValueId> constants;
    for (const auto& [range, transfer] : sources) {
      // Each of `sources` belongs to one core of a U65, and the output channels are assigned to the cores in turn.
      Tensor part = tensor;
      part.sizes[0] = (tensor.sizes[0] + std::ssize(sources) - 1 - std::ssize(constants)) / std::ssize(sources);
      constants.push_back(add_constant(range, std::move(part), encoding_name));
      if (transfer) transfer->streams.push_back(constants.back());
    }
    return make_tensor_argument(std::move(constants));
  }

  OperandValues add_operand_values(const NpuOperation& operation) {
    OperandValues values;
    // The source of a weight transfer is set by `finish`, when the operations that read the copy are known.
    if (!is_weight_transfer(operation)) values.input = add_read(operation.input);
    values.other = add_read(operation.other);
    values.accumulator = add_read(operation.name == "dma_scatter" ? operation.output : operation.accumulator);
    values.table = add_read(operation.table);
    const std::int64_t channel_count = operation.output_channel_count;
    std::vector<ValueId> buffers;
    if (!operation.weights.empty()) {
      const std::int64_t input_depth = operation.name == "conv2d" ? operation.input.map->shape.depth : 1;
      const Shape sizes{channel_count, operation.window.size[0], operation.window.size[1], input_depth};
      values.weight = add_streams(operation.weights, format::make_validated_tensor(DType::Int8, sizes), "MLW", buffers);
    }
    values.scales =
        add_streams(operation.scales, Tensor::make_contiguous(DType::Int32, {channel_count}), "bias+scale", buffers);
    values.weight_buffer = make_tensor_argument(std::move(buffers));
    values.out = add_result(operation);
    if (is_weight_transfer(operation)) weight_transfers_[values.out] = {&operation, method_.instructions.size()};
    return values;
  }

  ValueId intern_int(std::int64_t value) {
    const auto [entry, is_new] = ints_.try_emplace(value);
    return is_new ? entry->second = method_.values.add(value) : entry->second;
  }

  ValueId intern_list(std::span<const std::int64_t> items) {
    const auto [entry, is_new] = lists_.try_emplace({items.begin(), items.end()});
    return is_new ? entry->second = add_int_list(method_, entry->first) : entry->second;
  }

  /// Returns kNoValue if `text` is empty.
  ValueId add_text(std::string_view text) { return text.empty() ? kNoValue : method_.values.add(std::string(text)); }

  ValueId add_address(const std::optional<FeatureMap>& map) {
    return map ? add_text(describe_address(*map)) : kNoValue;
  }

  ValueId add_shape(const std::optional<FeatureMap>& map) {
    return map ? intern_list(std::array{map->shape.height, map->shape.width, map->shape.depth}) : kNoValue;
  }

  ValueId add_stream_addresses(const std::vector<FeatureMap>& streams) {
    std::vector<std::string> texts;
    texts.reserve(streams.size());
    for (const FeatureMap& stream : streams)
      texts.push_back(fmt::format("{} ({} bytes)", describe_address(stream), stream.shape.depth));
    return add_text(fmt::to_string(fmt::join(texts, ", ")));
  }

  ValueId add_zero_points(const NpuOperation& operation) {
    std::vector<std::int64_t> zero_points;
    for (const auto* map : {&operation.input.map, &operation.other.map, &operation.output}) {
      if (*map) zero_points.push_back((*map)->zero_point);
    }
    return intern_list(zero_points);
  }

  /// Returns the argument for the parameter `name` of an operator in operators.cpp, or kNoValue for None.
  ValueId add_argument(std::string_view name, const NpuOperation& operation, const OperandValues& values) {
    if (name == "input") return values.input;
    if (name == "other" || name == "indices") return values.other;
    if (name == "accumulator" || name == "self") return values.accumulator;
    if (name == "weight") return values.weight;
    if (name == "scales") return values.scales;
    if (name == "weight_buffer") return values.weight_buffer;
    if (name == "table") return values.table;
    if (name == "out") return values.out;
    if (name == "input_shape") return add_shape(operation.input.map);
    if (name == "other_shape") return add_shape(operation.other.map);
    if (name == "kernel") return intern_list(operation.window.size);
    if (name == "stride") return intern_list(operation.window.stride);
    if (name == "dilation") return intern_list(operation.window.dilation);
    if (name == "padding") return intern_list(operation.window.padding);
    if (name == "upscaling") return add_text(operation.window.upscaling);
    if (name == "activation") return add_text(operation.activation);
    if (name == "clamp") return operation.clamp ? intern_list(*operation.clamp) : kNoValue;
    if (name == "zero_points") return add_zero_points(operation);
    if (name == "input_address") return add_address(operation.input.map);
    if (name == "other_address" || name == "indices_address") return add_address(operation.other.map);
    if (name == "weight_address") return add_stream_addresses(operation.weights);
    if (name == "scales_address") return add_stream_addresses(operation.scales);
    if (name == "out_address") return add_address(operation.output);
    throw_error("the Ethos-U operator {} has the unknown parameter '{}'", operation.name, name);
  }

  const NpuMemory& memory_;
  Method method_;
  ValueId none_ = kNoValue;
  std::map<Region, RegionTensors> region_tensors_;
  std::vector<Region> arena_regions_;  ///< The region of each element of `method_.arenas`.
  /// The value that was last written at each offset of an internal memory.
  std::map<std::pair<Region, std::uint64_t>, ValueId> internal_values_;
  std::map<ValueId, WeightTransfer> weight_transfers_;  ///< Keyed by the value that the transfer writes.
  /// Keyed by offset, size in bytes, dtype and shape.
  std::map<std::tuple<std::uint64_t, std::uint64_t, DType, Shape>, ValueId> constants_;
  std::map<std::int64_t, ValueId> ints_;
  std::map<std::vector<std::int64_t>, ValueId> lists_;
};

}  // namespace

Method build_graph(const std::vector<NpuOperation>& operations, const NpuMemory& memory) {
  NpuGraphBuilder builder(memory);
  for (const NpuOperation& operation : operations) builder.add_operation(operation);
  return std::move(builder).finish();
}

Method build_opaque_graph(const NpuMemory& memory) {
  NpuGraphBuilder builder(memory);
  builder.add_opaque_commands();
  return std::move(builder).finish();
}

}  // namespace ptescope::backends::ethos_u
