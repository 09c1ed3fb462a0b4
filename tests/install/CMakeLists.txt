# The examples are also built here, so that every back end compiles them and the linters see them.
shardops_test_program(example SOURCES ${PROJECT_SOURCE_DIR}/docs/example/example.cpp LIBRARIES shardops::shardops)
shardops_add_test(example RANKS 3 COMMAND $<TARGET_FILE:test_example>)

shardops_test_program(fit_geoid SOURCES ${PROJECT_SOURCE_DIR}/docs/example/fit_geoid.cpp LIBRARIES shardops::shardops HDF5::HDF5)
shardops_add_test(example.fit_geoid RANKS 3 COMMAND $<TARGET_FILE:test_fit_geoid> ${PROJECT_SOURCE_DIR}/inputs/data/geoid.h5)
if(SHARDOPS_SANITIZE)
  return()
endif()
# An installed package finds its Kokkos by itself.
set(fetch_content_hints -DKokkos_DIR=${Kokkos_DIR} -DKokkosKernels_DIR=${KokkosKernels_DIR} -Dfmt_DIR=${fmt_DIR})
foreach(way find_package fetch_content)
  shardops_add_test(
    install.${way} TIMEOUT 3000 LABELS install
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consume.sh ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${MPIEXEC_EXECUTABLE}
            -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
            -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER} -DMPI_CXX_COMPILER=${MPI_CXX_COMPILER}
            ${${way}_hints})
endforeach()
# Its compilers would starve ranks that wait for each other.
set_tests_properties(install.fetch_content PROPERTIES RUN_SERIAL ON)
