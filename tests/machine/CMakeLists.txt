# Not sanitized, as it is loaded before the sanitizers' run time.
add_library(blas_double MODULE blas_double.cpp)
target_link_libraries(blas_double PRIVATE ${CMAKE_DL_LIBS})

shardops_test_program(machine SOURCES machine_test.cpp LIBRARIES test_program GTest::gmock_main)
add_dependencies(test_machine blas_double)
shardops_add_test(machine COMMAND $<TARGET_FILE:test_machine>
                  ENVIRONMENT SHARDOPS_SOURCE=${PROJECT_SOURCE_DIR} SHARDOPS_BLAS_DOUBLE=$<TARGET_FILE:blas_double>)
shardops_add_test(machine.packages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packages_test.sh ${PROJECT_SOURCE_DIR})
shardops_add_test(machine.architecture COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/architecture_test.sh ${PROJECT_SOURCE_DIR})
