#include "core/backends/flatbuffer_payload.h"

#include "core/ops/operator_def.h"

namespace ptescope::backends {

PayloadSections split_payload(const Blob& payload, std::string_view header_magic) {
  // The earliest payloads are a bare flatbuffer.
  if (!format::has_magic(payload, 4, header_magic)) return {format::ensure_aligned(payload), {}};
  // The header has the flatbuffer's offset and size at bytes 10 and 14, and those of the constant data at 18 and 22.
  const auto data_bytes = payload.read<std::uint64_t>(22);
  return {format::ensure_aligned(payload.slice(payload.read<std::uint32_t>(10), payload.read<std::uint32_t>(14))),
          data_bytes > 0 ? payload.slice(payload.read<std::uint32_t>(18), data_bytes) : Blob()};
}

FlatbufferPayload::FlatbufferPayload(const format::PayloadSource& source, std::string_view header_magic)
    : read_limit(source.read_limit), store_(source.store), method_name_(source.method_name) {
  PayloadSections sections = split_payload(source.bytes, header_magic);
  flatbuffer = std::move(sections.flatbuffer);
  constant_data_ = std::move(sections.constant_data);
}

OperatorId get_or_add_opaque_operator(Method& method, std::string_view full_name) {
  constexpr std::size_t kMaxOperatorCount = 4096;
  for (const OperatorId id : method.operators.get_ids()) {
    if (!method.operators[id].spec && method.operators[id].get_full_name() == full_name) return id;
  }
  if (method.operators.size() >= kMaxOperatorCount)
    throw_error("the graph has more than {} distinct operators", kMaxOperatorCount);
  Operator op = ops::make_operator(full_name);
  op.spec = nullptr;
  return method.operators.add(std::move(op));
}

ValueId add_int_list(Method& method, const std::vector<std::int64_t>& integers) {
  IntList list;
  for (const std::int64_t integer : integers) list.items.push_back(method.values.add(integer));
  return method.values.add(std::move(list));
}

}  // namespace ptescope::backends
