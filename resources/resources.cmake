# Embeds the fonts, icons, style sheet, report templates and examples in ptescope_app.
set(resource_directory ${CMAKE_CURRENT_LIST_DIR})
file(GLOB theme_files CONFIGURE_DEPENDS
     ${resource_directory}/fonts/*.otf ${resource_directory}/icons/*.svg ${resource_directory}/style.qss)
qt_add_resources(ptescope_app theme PREFIX / BASE ${resource_directory} FILES ${theme_files} OPTIONS --no-compress)
file(GLOB templates CONFIGURE_DEPENDS ${resource_directory}/report/*.css ${resource_directory}/report/*.js)
qt_add_resources(ptescope_app report PREFIX / BASE ${resource_directory} FILES ${templates})
file(GLOB examples CONFIGURE_DEPENDS ${resource_directory}/examples/*.pte ${resource_directory}/examples/*.json)
qt_add_resources(ptescope_app examples PREFIX / BASE ${resource_directory} FILES ${examples} OPTIONS --no-compress)
