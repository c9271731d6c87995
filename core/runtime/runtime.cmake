# The Vulkan loader is opened with dlopen, so the build uses only its headers.
find_package(Vulkan REQUIRED)
target_include_directories(ptescope_core SYSTEM PRIVATE ${Vulkan_INCLUDE_DIRS})
target_link_libraries(ptescope_core PRIVATE glslang::SPIRV glslang::glslang glslang::glslang-default-resource-limits
                                            ${CMAKE_DL_LIBS})
