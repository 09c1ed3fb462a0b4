# The program, the example decks, the library with its public headers, a CMake package, and an archive of them.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Installs `header` and all of the project's headers that it reaches.
function(shardops_install_header header)
  get_property(done GLOBAL PROPERTY shardops_public_headers)
  if(header IN_LIST done)
    return()
  endif()
  set_property(GLOBAL APPEND PROPERTY shardops_public_headers ${header})
  set(file ${PROJECT_SOURCE_DIR}/src/${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${file} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${folder})
  file(STRINGS ${file} lines REGEX "^#include \"shardops/")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^#include \"([^\"]+)\".*" "\\1" included "${line}")
    shardops_install_header(${included})
  endforeach()
endfunction()
shardops_install_header(shardops/shardops.hpp)
install(FILES ${PROJECT_BINARY_DIR}/src/generated/shardops/core/version.hpp
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardops/core)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shardops)
install(TARGETS shardops shardops_core shardops_simd EXPORT shardops INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT shardops NAMESPACE shardops:: FILE shardopsTargets.cmake DESTINATION ${package_folder})
configure_file(src/cmake/shardopsConfig.cmake.in shardopsConfig.cmake @ONLY)
write_basic_package_version_file(shardopsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shardopsConfig.cmake ${PROJECT_BINARY_DIR}/shardopsConfigVersion.cmake
        DESTINATION ${package_folder})

if(SHARDOPS_PROGRAM)
  # The BLAS, MPI and HDF5 that it was linked with, and not whichever the system prefers.
  set_target_properties(shardops_program PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS shardops_program)
  install(DIRECTORY inputs DESTINATION ${CMAKE_INSTALL_DATADIR}/shardops)
  install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/shardops)
  install(FILES README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/shardops)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
include(CPack)
