shardops_test_program(commands LIBRARIES test_program shardops_io HDF5::HDF5 GTest::gmock_main
                      SOURCES commands_test.cpp decks_test.cpp forecast_test.cpp manual_test.cpp outputs.cpp)
set(source SHARDOPS_SOURCE=${PROJECT_SOURCE_DIR})
foreach(suite Commands Decks Forecast Manual)
  string(TOLOWER ${suite} name)
  shardops_add_test(program.${name} COMMAND $<TARGET_FILE:test_commands> --gtest_filter=${suite}.* ENVIRONMENT ${source} TIMEOUT 900)
endforeach()

shardops_test_program(mutations SOURCES mutations_test.cpp LIBRARIES test_program shardops_run GTest::gmock_main)
shardops_add_test(mutations COMMAND $<TARGET_FILE:test_mutations> ENVIRONMENT ${source} TIMEOUT 900)
