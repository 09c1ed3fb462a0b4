# The example is also built here, so that every back end compiles it and the linters see it.
shardops_test_program(example SOURCES ${PROJECT_SOURCE_DIR}/docs/example/example.cpp LIBRARIES shardops::shardops)
shardops_add_test(example RANKS 3 COMMAND $<TARGET_FILE:test_example>)

if(SHARDOPS_SANITIZE)
  return()
endif()
foreach(way find_package fetch_content)
  shardops_add_test(
    install.${way} TIMEOUT 3000 LABELS install
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consume.sh ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${MPIEXEC_EXECUTABLE}
            -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
            -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER} -DKokkos_DIR=${Kokkos_DIR}
            -DKokkosKernels_DIR=${KokkosKernels_DIR})
endforeach()
set_tests_properties(install.fetch_content PROPERTIES COST 1000)
