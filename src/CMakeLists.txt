# A library of the sources in some folders. Those that do not link Kokkos never meet a GPU compiler. The vector
# micro-kernels, *_simd.cpp, lie beside their callers but all go into shardops_simd.
function(shardops_library name)
  list(TRANSFORM ARGN REPLACE "(.+)" "shardops/\\1/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
  if(name STREQUAL shardops_simd)
    list(FILTER sources INCLUDE REGEX "_simd\\.cpp$")
  else()
    list(FILTER sources EXCLUDE REGEX "_simd\\.cpp$")
  endif()
  add_library(${name} STATIC ${sources})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD_MODE GROUP)
  # With CMAKE_UNITY_BUILD each layer or operator is one unit, as a GPU compiler spends most of its time on Kokkos's
  # headers. The adapters stay apart: they are written alike, down to their names.
  list(FILTER sources EXCLUDE REGEX "/adapters/")
  foreach(source IN LISTS sources)
    string(REGEX REPLACE "^shardops/(ops/|run/)?([a-z0-9]+)/.*" "\\2" group ${source})
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
  endforeach()
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
  target_link_libraries(${name} PRIVATE fmt::fmt)
  shardops_set_flags(${name})
  if("HIP" IN_LIST Kokkos_DEVICES AND name MATCHES "_(core|simd|deck|io)$")
    target_compile_options(${name} PRIVATE -xc++) # else hipcc compiles every file for the device too
  endif()
endfunction()

shardops_library(shardops_core core)
target_link_libraries(shardops_core PUBLIC MPI::MPI_CXX PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
configure_file(shardops/core/version.hpp.in generated/shardops/core/version.hpp)
target_include_directories(shardops_core PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/generated>)

shardops_library(shardops_simd exec ops nn)
target_link_libraries(shardops_simd PUBLIC shardops_core PRIVATE hwy::hwy)
set_target_properties(shardops_simd PROPERTIES UNITY_BUILD OFF) # each file includes itself, once for each target
target_compile_options(shardops_simd PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/shardops/exec/highway_targets.hpp)

shardops_library(shardops exec comm ops nn)
target_link_libraries(shardops PUBLIC shardops_core Kokkos::kokkos
                      PRIVATE shardops_simd Kokkos::kokkoskernels ${CMAKE_DL_LIBS})
# Tests replace this object with their own.
set_property(SOURCE shardops/comm/nccl_backend.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
if(NCCL_LIBRARY AND NCCL_INCLUDE_DIR)
  set_property(SOURCE shardops/comm/nccl_backend.cpp PROPERTY COMPILE_DEFINITIONS SHARDOPS_NCCL)
  target_include_directories(shardops SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(shardops PRIVATE ${NCCL_LIBRARY})
endif()
if(GPU_BLAS_LIBRARY AND GPU_BLAS_INCLUDE_DIR)
  target_compile_definitions(shardops PRIVATE SHARDOPS_VENDOR_BLAS)
  target_include_directories(shardops SYSTEM PRIVATE ${GPU_BLAS_INCLUDE_DIR})
  target_link_libraries(shardops PRIVATE ${GPU_BLAS_LIBRARY})
endif()
set_property(SOURCE shardops/exec/conv/vendor_conv.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON) # tests replace it too
if(shardops_has_cudnn)
  set_property(SOURCE shardops/exec/conv/vendor_conv.cpp PROPERTY COMPILE_DEFINITIONS SHARDOPS_HAS_CUDNN)
  set_property(SOURCE shardops/exec/conv/vendor_conv.cpp PROPERTY INCLUDE_DIRECTORIES ${CUDNN_INCLUDE_DIR})
  target_link_libraries(shardops PRIVATE ${CUDNN_LIBRARY})
endif()
add_library(shardops::shardops ALIAS shardops)

if(NOT SHARDOPS_PROGRAM)
  return()
endif()

shardops_library(shardops_deck deck)
target_link_libraries(shardops_deck PUBLIC shardops_core PRIVATE tomlplusplus::tomlplusplus)

shardops_library(shardops_io io)
target_include_directories(shardops_io SYSTEM PRIVATE ${LZF_INCLUDE_DIR} ${NETCDF_INCLUDE_DIR} ${ZIP_INCLUDE_DIR})
target_link_libraries(shardops_io PUBLIC shardops_core
                      PRIVATE ${HDF5_HL_LIBRARIES} HDF5::HDF5 ${LZF_LIBRARY} ${NETCDF_LIBRARY} ${ZIP_LIBRARY})

shardops_library(shardops_run run)
target_link_libraries(shardops_run PUBLIC shardops_deck shardops_io PRIVATE shardops nlohmann_json::nlohmann_json)


shardops_library(shardops_bridge python/bridge)
target_link_libraries(shardops_bridge PUBLIC shardops_deck PRIVATE shardops_run shardops)
