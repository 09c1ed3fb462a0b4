# Its tensors are the host's.
if(SHARDOPS_SANITIZE OR "CUDA" IN_LIST Kokkos_DEVICES OR "HIP" IN_LIST Kokkos_DEVICES)
  return()
endif()
shardops_add_test(python COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh TIMEOUT 3000 LABELS python ENVIRONMENT MPIEXEC=${MPIEXEC_EXECUTABLE})
# Its compilers would starve ranks that wait for each other.
set_tests_properties(python PROPERTIES RUN_SERIAL ON)
