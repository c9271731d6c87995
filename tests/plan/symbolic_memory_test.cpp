#include "core/plan/verify/symbolic_memory.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace ptescope::plan::verify {
namespace {

RC_GTEST_PROP(SymbolicMemory, AgreesWithOneTermPerByte, ()) {
  constexpr std::uint64_t kSpaceBytes = 16;
  const auto draw_integer_below = [](std::uint64_t end) {
    return *rc::gen::resize(100, rc::gen::inRange<std::uint64_t>(0, end));
  };
  const auto draw_range = [&] {
    const std::uint64_t offset = draw_integer_below(kSpaceBytes);
    return ByteRange{draw_integer_below(2), offset, draw_integer_below(kSpaceBytes - offset + 1)};
  };
  SymbolicMemory memory;
  // The reference model has one entry per byte of each address space. Terms 0 and 1 are the initial contents of the
  // two address spaces, and terms 2 and 3 are written data.
  std::vector<TermRange> model[2];
  for (const Hash64 space : {0, 1}) {
    for (std::uint64_t offset = 0; offset < kSpaceBytes; ++offset) model[space].push_back({space, offset, 1});
  }
  for (int iteration = 0; iteration < 12; ++iteration) {
    const ByteRange write_range = draw_range();
    const SymbolicBytes content{{2 + draw_integer_below(2), draw_integer_below(4), draw_integer_below(8)},
                                {2 + draw_integer_below(2), draw_integer_below(4), draw_integer_below(8)}};
    memory.write(write_range, content);
    for (std::uint64_t i = 0; i < write_range.bytes; ++i) {
      // A byte beyond the end of `content` is expected to revert to the initial contents of its address.
      const SymbolicBytes byte = get_subrange(content, i, 1);
      model[write_range.address_space][write_range.offset + i] =
          byte.empty() ? TermRange{write_range.address_space, write_range.offset + i, 1} : byte[0];
    }

    const ByteRange read = draw_range();
    SymbolicBytes expected;
    for (std::uint64_t i = 0; i < read.bytes; ++i)
      append_term_range(expected, model[read.address_space][read.offset + i]);
    RC_ASSERT(memory.read(read) == expected);
  }
}

}  // namespace
}  // namespace ptescope::plan::verify
