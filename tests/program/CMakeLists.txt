shardops_test_program(commands LIBRARIES test_program shardops_io HDF5::HDF5 nlohmann_json::nlohmann_json GTest::gmock_main
                      SOURCES commands_test.cpp decks_test.cpp forecast_test.cpp manual_test.cpp nccl_test.cpp outputs.cpp
                              check_test.cpp checkpoint_test.cpp trials_test.cpp)
# Not sanitized, as it is loaded before the sanitizers' run time.
add_library(faulty_blas MODULE faulty_blas.cpp)
target_link_libraries(faulty_blas PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(test_commands faulty_blas)

set(source SHARDOPS_SOURCE=${PROJECT_SOURCE_DIR})
foreach(suite Check Checkpoint Commands Decks Forecast Manual Selftest Tune Workspace)
  string(TOLOWER ${suite} name)
  shardops_add_test(program.${name} COMMAND $<TARGET_FILE:test_commands> --gtest_filter=${suite}.* TIMEOUT 900
                    ENVIRONMENT ${source} SHARDOPS_FAULTY_BLAS=$<TARGET_FILE:faulty_blas>)
endforeach()

shardops_test_program(streaming SOURCES streaming_test.cpp outputs.cpp ../io/files.cpp
                      LIBRARIES test_program shardops_io HDF5::HDF5 GTest::gmock_main)
shardops_add_test(program.streaming COMMAND $<TARGET_FILE:test_streaming> TIMEOUT 900)

shardops_test_program(mutations SOURCES mutations_test.cpp LIBRARIES test_program shardops_run GTest::gmock_main)
shardops_add_test(mutations COMMAND $<TARGET_FILE:test_mutations> ENVIRONMENT ${source} TIMEOUT 900)

if(NOT (NCCL_LIBRARY AND NCCL_INCLUDE_DIR))
  add_executable(shardops_on_nccl_double)
  target_link_libraries(shardops_on_nccl_double PRIVATE shardops_main nccl_double)
  shardops_set_flags(shardops_on_nccl_double)
  shardops_add_test(program.nccl COMMAND $<TARGET_FILE:test_commands> --gtest_filter=Nccl.*
                    ENVIRONMENT ${source} SHARDOPS_PROGRAM=$<TARGET_FILE:shardops_on_nccl_double>)
endif()
