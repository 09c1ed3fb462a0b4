# Lets Open MPI 4 (OMPI_MCA) and 5 (PRTE_MCA) run as root and with more ranks than cores, and spares them the search for
# networks and devices.
set(test_environment
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    PRTE_MCA_hwloc_default_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
    OMPI_MCA_osc=^ucx OMP_PROC_BIND=false OMP_WAIT_POLICY=passive ASAN_OPTIONS=detect_leaks=0
    HWLOC_COMPONENTS=-opencl,-gl,-pci)
if("CUDA" IN_LIST Kokkos_DEVICES) # a CUDA-aware Open MPI needs its smcuda, which another lacks
  list(TRANSFORM test_environment REPLACE "btl=self,vader" "btl=^tcp,openib,ofi,uct,usnic")
endif()

add_library(test_scratch STATIC support/scratch.cpp)
target_include_directories(test_scratch PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
shardops_set_flags(test_scratch)

add_library(test_support STATIC support/main.cpp support/testing.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC test_scratch shardops_run shardops GTest::gmock fmt::fmt)
shardops_set_flags(test_support)

# The NCCL transport's own code, on a stand-in for NCCL. It takes the place of the library's copy in what links it.
# A build that has the real NCCL tests that, on two GPUs.
if(NCCL_LIBRARY AND NCCL_INCLUDE_DIR)
  set(nccl_ranks 2)
  add_library(nccl_double INTERFACE)
else()
  set(nccl_ranks 4)
  add_library(nccl_double OBJECT nccl_double/nccl_double.cpp ${PROJECT_SOURCE_DIR}/src/shardops/comm/nccl_backend.cpp)
  target_include_directories(nccl_double PUBLIC nccl_double)
  target_compile_definitions(nccl_double PRIVATE SHARDOPS_NCCL INTERFACE SHARDOPS_NCCL_DOUBLE)
  target_link_libraries(nccl_double PRIVATE shardops)
  shardops_set_flags(nccl_double)
endif()

# The same for cuDNN, in builds for hosts. A suite takes it with LIBRARIES cudnn_double.
if("CUDA" IN_LIST Kokkos_DEVICES OR "HIP" IN_LIST Kokkos_DEVICES)
  add_library(cudnn_double INTERFACE)
else()
  add_library(cudnn_double OBJECT cudnn_double/cudnn_double.cpp
                                  ${PROJECT_SOURCE_DIR}/src/shardops/exec/conv/vendor_conv.cpp)
  target_include_directories(cudnn_double PUBLIC cudnn_double)
  target_compile_definitions(cudnn_double PRIVATE SHARDOPS_HAS_CUDNN INTERFACE SHARDOPS_CUDNN_DOUBLE)
  target_link_libraries(cudnn_double PRIVATE shardops)
  set_target_properties(cudnn_double PROPERTIES UNITY_BUILD OFF)
  shardops_set_flags(cudnn_double)
endif()

# For tests that run the program itself. They need no Kokkos, and take their main from GTest::gmock_main.
add_library(test_program STATIC support/program.cpp)
target_include_directories(test_program PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_program PUBLIC test_scratch shardops_core GTest::gmock fmt::fmt)
configure_file(support/built_paths.hpp.in built_paths.hpp.in @ONLY)
file(GENERATE OUTPUT generated/support/built_paths.hpp INPUT ${CMAKE_CURRENT_BINARY_DIR}/built_paths.hpp.in)
target_include_directories(test_program PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_dependencies(test_program shardops_program)
shardops_set_flags(test_program)

# Builds the folder's sources as bin/test_NAME, or takes SOURCES. Tests are many and short, so they compile at -O1.
function(shardops_test_program name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  if(NOT arg_SOURCES)
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${arg_LIBRARIES})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(test_${name} PRIVATE -O1)
  set_target_properties(test_${name} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  shardops_set_flags(test_${name})
endfunction()

# Adds the test NAME: COMMAND on RANKS ranks (default 1), with two threads if alone and else with one each.
function(shardops_add_test name)
  cmake_parse_arguments(arg "" "RANKS;TIMEOUT" "COMMAND;ENVIRONMENT;LABELS" ${ARGN})
  set(threads 2)
  set(launcher "")
  if(arg_RANKS GREATER 1)
    set(threads 1)
    set(launcher ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${arg_RANKS} ${MPIEXEC_PREFLAGS})
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 300)
  endif()
  if(SHARDOPS_SANITIZE) # which is several times slower
    math(EXPR arg_TIMEOUT "4 * ${arg_TIMEOUT}")
  endif()
  # Open MPI's jobs trip over each other's session folders when they start together.
  set(session ${PROJECT_BINARY_DIR}/Testing/mpi/${name})
  file(MAKE_DIRECTORY ${session})
  list(APPEND arg_ENVIRONMENT OMPI_MCA_orte_tmpdir_base=${session})
  add_test(NAME ${name} COMMAND ${launcher} ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${arg_TIMEOUT} SKIP_RETURN_CODE 77 LABELS "${arg_LABELS}"
                       ENVIRONMENT "${test_environment};OMP_NUM_THREADS=${threads};${arg_ENVIRONMENT}")
endfunction()

# A GoogleTest suite of the library: the folder's sources, run at each count in RANKS. With VARIANTS it also runs
# through the staged and NCCL transports and on the narrower vectors.
function(shardops_suite name)
  cmake_parse_arguments(arg "VARIANTS" "" "RANKS;LIBRARIES" ${ARGN})
  shardops_test_program(${name} LIBRARIES test_support nccl_double ${arg_LIBRARIES})
  set(program $<TARGET_FILE:test_${name}>)
  foreach(ranks IN LISTS arg_RANKS)
    shardops_add_test(${name}.${ranks} RANKS ${ranks} COMMAND ${program})
  endforeach()
  if(arg_VARIANTS)
    shardops_add_test(${name}.staged RANKS 3 COMMAND ${program} ENVIRONMENT SHARDOPS_TEST_TRANSPORT=mpi_staged)
    shardops_add_test(${name}.nccl RANKS ${nccl_ranks} COMMAND ${program} ENVIRONMENT SHARDOPS_TEST_TRANSPORT=nccl)
    foreach(target avx2 scalar)
      shardops_add_test(${name}.${target} COMMAND ${program} ENVIRONMENT SHARDOPS_SIMD=${target})
    endforeach()
  endif()
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
