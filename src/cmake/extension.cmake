# The Python package's extension module, and the program beside it. pyproject.toml builds and installs both.

find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "shardops needs Python 3.11 or later with its headers: apt-get install python3-dev")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(shardops_extension NB_SUPPRESS_WARNINGS src/shardops/python/module.cpp)
set_target_properties(shardops_extension PROPERTIES OUTPUT_NAME _core INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(shardops_extension PRIVATE shardops_bridge)
# Another extension's Kokkos must never meet this one.
target_link_options(shardops_extension PRIVATE LINKER:--exclude-libs,ALL)
shardops_set_flags(shardops_extension)

if(SKBUILD)
  install(TARGETS shardops_extension DESTINATION shardops COMPONENT python)
  install(TARGETS shardops_program DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
