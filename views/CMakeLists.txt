add_library(ptescope_views STATIC)
ptescope_define_layer(ptescope_views)
set_target_properties(ptescope_views PROPERTIES AUTOMOC ON AUTOGEN_ORIGIN_DEPENDS OFF)
target_link_libraries(ptescope_views PUBLIC ptescope_render Qt6::Widgets)
# The views and the application contain no hot code, and -O1 compiles faster.
target_compile_options(ptescope_views PRIVATE $<$<CONFIG:Release>:-O1>)
ptescope_precompile_headers(ptescope_views <QtWidgets>)
