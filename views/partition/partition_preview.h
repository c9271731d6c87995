#pragma once

#include "views/view.h"

namespace ptescope::views {

/// Creates the "What if" mode of the delegates view, which previews how a backend would partition the selected method.
View* make_partition_preview(Document& document);

}  // namespace ptescope::views
