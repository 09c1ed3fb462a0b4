shardops_test_program(commands LIBRARIES test_program shardops_io HDF5::HDF5 GTest::gmock_main
                      SOURCES commands_test.cpp decks_test.cpp forecast_test.cpp manual_test.cpp nccl_test.cpp outputs.cpp)
set(source SHARDOPS_SOURCE=${PROJECT_SOURCE_DIR})
foreach(suite Commands Decks Forecast Manual)
  string(TOLOWER ${suite} name)
  shardops_add_test(program.${name} COMMAND $<TARGET_FILE:test_commands> --gtest_filter=${suite}.* ENVIRONMENT ${source} TIMEOUT 900)
endforeach()

shardops_test_program(mutations SOURCES mutations_test.cpp LIBRARIES test_program shardops_run GTest::gmock_main)
shardops_add_test(mutations COMMAND $<TARGET_FILE:test_mutations> ENVIRONMENT ${source} TIMEOUT 900)

if(NOT (NCCL_LIBRARY AND NCCL_INCLUDE_DIR))
  add_executable(shardops_on_nccl_double)
  target_link_libraries(shardops_on_nccl_double PRIVATE shardops_main nccl_double)
  shardops_set_flags(shardops_on_nccl_double)
  shardops_add_test(program.nccl COMMAND $<TARGET_FILE:test_commands> --gtest_filter=Nccl.*
                    ENVIRONMENT ${source} SHARDOPS_PROGRAM=$<TARGET_FILE:shardops_on_nccl_double>)
endif()
