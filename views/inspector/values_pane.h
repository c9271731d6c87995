#pragma once

#include "core/program/array.h"
#include "views/job.h"
#include "views/widgets/canvas.h"
#include "views/widgets/common_widgets.h"
#include "views/widgets/table.h"

namespace ptescope::views {

/// Shows the statistics, histogram and elements of a tensor that has data. The data is read in the background.
class ValuesPane : public QWidget {
 public:
  ValuesPane();

  /// Hides the pane if the tensor is null or has no data.
  void show_tensor(const Tensor* tensor);

 private:
  void populate_element_table();
  void save_values();

  PropertyGrid* property_grid_ = new PropertyGrid;
  Canvas* histogram_ = new Canvas("Histogram");
  Table* element_table_ = new Table("Elements");
  QWidget* details_ = new QWidget;  ///< Holds the histogram, the element table and the save button.
  Array values_;                    ///< The shown tensor's elements, dequantized or decoded where that applies.
  Job job_;
};

}  // namespace ptescope::views
