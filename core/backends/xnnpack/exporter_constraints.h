#pragma once

namespace ptescope::check {
struct ExporterConstraints;
}

namespace ptescope::backends::xnnpack {

/// The constraints of `XnnpackPartitioner` in ExecuTorch 1.7, from backends/xnnpack/partition/config.
extern const check::ExporterConstraints kExporterConstraints;

}  // namespace ptescope::backends::xnnpack
