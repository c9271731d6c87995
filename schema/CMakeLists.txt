find_program(FLATC flatc REQUIRED)
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)

file(GLOB schemas CONFIGURE_DEPENDS *.fbs)
foreach(schema IN LISTS schemas)
  get_filename_component(name ${schema} NAME_WE)
  set(header ${PROJECT_BINARY_DIR}/generated/schema/${name}_generated.h)
  add_custom_command(OUTPUT ${header} DEPENDS ${schema}
                     COMMAND ${FLATC} --cpp --scoped-enums --no-warnings -o ${PROJECT_BINARY_DIR}/generated/schema ${schema})
  list(APPEND headers ${header})
endforeach()

add_library(ptescope_schema INTERFACE ${headers})
target_include_directories(ptescope_schema SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated ${FLATBUFFERS_INCLUDE_DIR})
add_dependencies(generated_sources ptescope_schema)
