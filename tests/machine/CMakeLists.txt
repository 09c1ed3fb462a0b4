# Not sanitized, as it is loaded before the sanitizers' run time.
add_library(blis_double MODULE blis_double.cpp)

shardops_test_program(machine SOURCES machine_test.cpp LIBRARIES test_program GTest::gmock_main)
add_dependencies(test_machine blis_double)
shardops_add_test(machine COMMAND $<TARGET_FILE:test_machine>
                  ENVIRONMENT SHARDOPS_SOURCE=${PROJECT_SOURCE_DIR} SHARDOPS_BLIS_DOUBLE=$<TARGET_FILE:blis_double>)
shardops_add_test(machine.packages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packages_test.sh ${PROJECT_SOURCE_DIR})
