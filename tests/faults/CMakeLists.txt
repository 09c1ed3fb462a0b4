# Not sanitized, as it is loaded before the sanitizers' run time.
add_library(faulty_disk MODULE faulty_disk.cpp)
target_compile_features(faulty_disk PRIVATE cxx_std_17)
target_compile_options(faulty_disk PRIVATE -Wall -Wextra $<$<BOOL:${SHARDOPS_WERROR}>:-Werror>)
target_link_libraries(faulty_disk PRIVATE ${CMAKE_DL_LIBS})

shardops_test_program(faults SOURCES ../io/files.cpp batches_test.cpp chain.cpp disk_test.cpp for_each_test.cpp
                                     inputs_test.cpp resume_test.cpp signal_test.cpp version1_test.cpp
                      LIBRARIES test_program shardops_io HDF5::HDF5 GTest::gmock_main)
add_dependencies(test_faults faulty_disk)

foreach(suite Disk Resume Signal)
  string(TOLOWER ${suite} name)
  foreach(setting single_1 single_3 per_rank_1 per_rank_3)
    shardops_add_test(faults.${name}.${setting} COMMAND $<TARGET_FILE:test_faults> --gtest_filter=${suite}.*/${setting}
                      TIMEOUT 900 LABELS faults)
  endforeach()
endforeach()
shardops_add_test(faults.version1 COMMAND $<TARGET_FILE:test_faults> --gtest_filter=Version1*.* LABELS faults)
shardops_add_test(faults.inputs COMMAND $<TARGET_FILE:test_faults> --gtest_filter=Inputs.* LABELS faults)
shardops_add_test(faults.batches COMMAND $<TARGET_FILE:test_faults> --gtest_filter=*Batches.* TIMEOUT 900 LABELS faults)
shardops_add_test(faults.for_each COMMAND $<TARGET_FILE:test_faults> --gtest_filter=ForEach.* LABELS faults)
