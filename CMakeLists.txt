cmake_minimum_required(VERSION 3.21)
project(shardops VERSION 0.1.0 DESCRIPTION "Distributed tensor operators on Kokkos" LANGUAGES C CXX)

option(SHARDOPS_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SHARDOPS_WERROR "Treat warnings as errors" OFF)
option(SHARDOPS_SANITIZE "Build with AddressSanitizer, UBSan and Kokkos's bounds checks" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(src/cmake/dependencies.cmake)
include(src/cmake/flags.cmake)

add_subdirectory(src)
add_subdirectory(apps)
if(SHARDOPS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
