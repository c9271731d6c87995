# `cmake --install` and CPack: the program with its desktop files, and the core library as a CMake package.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(source_directory ${CMAKE_CURRENT_LIST_DIR})
set(data_directory ${CMAKE_INSTALL_DATADIR})
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/ptescope)

install(TARGETS ptescope)
# No distribution package provides the runtime libraries of a separately installed GCC, so they are bundled.
foreach(library IN ITEMS libstdc++.so.6 libgcc_s.so.1)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${library} OUTPUT_VARIABLE path
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(REAL_PATH ${path} path)
  if(EXISTS ${path} AND NOT path MATCHES "^(/usr)?/lib")
    install(FILES ${path} DESTINATION ${CMAKE_INSTALL_LIBDIR}/ptescope RENAME ${library})
    set_target_properties(ptescope PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}/ptescope")
  endif()
endforeach()
if(PTESCOPE_GUI)
  install(FILES ${source_directory}/ptescope.desktop DESTINATION ${data_directory}/applications)
  install(FILES ${source_directory}/ptescope.xml DESTINATION ${data_directory}/mime/packages)
  install(FILES ${source_directory}/dev.ptescope.ptescope.metainfo.xml DESTINATION ${data_directory}/metainfo)
  install(FILES resources/icons/ptescope.svg DESTINATION ${data_directory}/icons/hicolor/scalable/apps)
  install(FILES resources/fonts/LICENSE.txt DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME LICENSE.Inter)
endif()
install(FILES resources/report/report.schema.json DESTINATION ${data_directory}/ptescope)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

# ptescope generates the man page and the shell completion from its option definitions.
install(CODE [[
  foreach(kind IN ITEMS man bash)
    execute_process(COMMAND "$<TARGET_FILE:ptescope>" --print ${kind} OUTPUT_FILE "$<TARGET_FILE:ptescope>.${kind}"
                    COMMAND_ERROR_IS_FATAL ANY)
  endforeach()]])
install(FILES $<TARGET_FILE:ptescope>.man DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 RENAME ptescope.1)
install(FILES $<TARGET_FILE:ptescope>.bash DESTINATION ${data_directory}/bash-completion/completions RENAME ptescope)

install(TARGETS ptescope_core EXPORT targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ptescope)
install(DIRECTORY core DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ptescope FILES_MATCHING PATTERN *.h)
install(EXPORT targets NAMESPACE ptescope:: DESTINATION ${package_directory})
write_basic_package_version_file(ptescope-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${source_directory}/ptescope-config.cmake ${PROJECT_BINARY_DIR}/ptescope-config-version.cmake
              core/dependencies.cmake
        DESTINATION ${package_directory})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The ptescope project")
set(CPACK_PACKAGE_DESCRIPTION "Shows, checks, replans, partitions and runs ExecuTorch .pte programs, with no Python.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# These are loaded with dlopen, so dpkg-shlibdeps cannot detect them.
if(PTESCOPE_GUI)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "qt6-qpa-plugins, fontconfig")
endif()
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libvulkan1, mesa-vulkan-drivers | vulkan-icd")
include(CPack)
