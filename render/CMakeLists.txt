add_library(ptescope_render STATIC)
ptescope_define_layer(ptescope_render)
target_link_libraries(ptescope_render PUBLIC ptescope_core Qt6::Gui Qt6::Svg)
ptescope_precompile_headers(ptescope_render <QPainter> <QPainterPath>)
