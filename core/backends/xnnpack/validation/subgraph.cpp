#include "core/backends/xnnpack/validation/subgraph.h"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/ranges.h>

#include "core/backends/xnnpack/node_types.h"

namespace ptescope::backends::xnnpack::validation {
namespace {

struct ProblemText {
  std::string_view subject;
  std::string_view fix;
};

constexpr std::string_view kExcludeNodeFix =
    "Export again with the newest ExecuTorch. If the finding remains, keep the operator out of the delegate: give "
    "XnnpackPartitioner a `configs` list without the config of that operator.";

ProblemText get_problem_text(Problem problem) {
  switch (problem) {
    case Problem::Corrupt:
      return {"corrupt", "Copy or export the file again."};
    case Problem::Rank:
      return {"rank", kExcludeNodeFix};
    case Problem::Datatype:
      return {"datatype", kExcludeNodeFix};
    case Problem::Quantization:
      return {"quantization", kExcludeNodeFix};
    case Problem::ScaleRange:
      return {"scale range",
              "Calibrate with representative inputs, for which this layer's output is not constant, or leave the layer "
              "unquantized."};
    case Problem::BiasScale:
      return {"bias scale",
              "If one quantized module is called several times, export with ExecuTorch 1.7 or later, or call a "
              "separate copy of it each time."};
    case Problem::BiasShape:
      return {"bias shape", "Export with ExecuTorch 1.7 or later, or replace addmm(bias, x, w) with x @ w + bias."};
    case Problem::DynamicQuantization:
      return {"dynamic quantization",
              "Leave the 1x1 convolution unquantized, or quantize the convolutions statically (is_dynamic=False)."};
    case Problem::Parameter:
      return {"parameter", kExcludeNodeFix};
    case Problem::Dataflow:
      return {"dataflow", kExcludeNodeFix};
    case Problem::Shape:
      return {"shape", kExcludeNodeFix};
    case Problem::Channels:
      return {"channels", kExcludeNodeFix};
    case Problem::Argument:
      return {"argument", kExcludeNodeFix};
    case Problem::DimOrder:
      return {"dim order",
              "Export with contiguous example inputs, and pass contiguous inputs. Use "
              "x.clone(memory_format=torch.contiguous_format): x.contiguous() ignores dimensions of size 1."};
  }
  std::unreachable();
}

}  // namespace

std::optional<float> SubgraphValue::get_scale(std::uint64_t channel) const {
  if (scale != 0) return scale;
  if (!channel_scales.has_range(channel * sizeof(float), sizeof(float))) return std::nullopt;
  return channel_scales.read<float>(channel * sizeof(float));
}

std::uint64_t Subgraph::reserve_scale_reads(std::uint64_t count) {
  count = std::min(count, remaining_scale_count);
  remaining_scale_count -= count;
  return count;
}

void Subgraph::report(std::string_view sentence_subject, const Violation& violation) {
  const ProblemText text = get_problem_text(violation.problem);
  // With these problems, the runtime computes wrong values but has no undefined behavior, so it does not fail.
  const bool is_well_defined = std::ranges::contains(
      std::array{Problem::BiasScale, Problem::BiasShape, Problem::DynamicQuantization, Problem::DimOrder},
      violation.problem);
  violations.push_back({text.subject, violation.effect, fmt::format("{} {}", sentence_subject, violation.predicate),
                        text.fix, /*may_fail=*/!is_well_defined});
}

std::string_view get_datatype_name(Datatype datatype) {
  return std::string_view(xnn::EnumNameXNNDatatype(datatype)).substr(std::string_view("xnn_datatype_").size());
}

std::string format_dims(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

std::string describe_node(const SubgraphNode& node) {
  if (node.get_type() == xnn::XNodeUnion::NONE) return fmt::format("node {}", node.index);
  const std::string_view name = get_node_type(node.get_type()).operator_name;
  return fmt::format("node {} ({})", node.index, name.substr(name.rfind(':') + 1));
}

double count_elements(const Dims& dims) {
  double count = 1;
  for (const std::uint64_t size : dims) count *= static_cast<double>(size);
  return count;
}

bool is_binary_node(const SubgraphNode& node) {
  using enum xnn::XNodeUnion;
  return std::ranges::contains(std::array{XNNAdd, XNNSubtract, XNNMultiply, XNNDiv, XNNMinimum, XNNMaximum, XNNPReLU},
                               node.get_type());
}

bool has_filter(const SubgraphNode& node) {
  using enum xnn::XNodeUnion;
  return std::ranges::contains(std::array{XNNFullyConnected, XNNConv2d, XNNDepthwiseConv2d, XNNConvTranspose2d},
                               node.get_type());
}

bool is_lowered_to_fully_connected(const SubgraphNode& node) {
  const xnn::_XNNNodeConv* convolution = node.source->xnode_union_as_XNNConv2d();
  return convolution && convolution->groups() == 1 && convolution->kernel_height() == 1 &&
         convolution->kernel_width() == 1 && convolution->subsampling_height() == 1 &&
         convolution->subsampling_width() == 1 &&
         (convolution->padding_top() | convolution->padding_right() | convolution->padding_bottom() |
          convolution->padding_left()) == 0 &&
         (convolution->group_input_channels() > 1 || convolution->group_output_channels() > 1) &&
         !node.inputs[1]->has_datatype(kBf16);
}

}  // namespace ptescope::backends::xnnpack::validation
