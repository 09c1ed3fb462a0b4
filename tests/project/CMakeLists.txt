shardops_test_program(project LIBRARIES GTest::gmock_main)
shardops_add_test(project COMMAND $<TARGET_FILE:test_project> ENVIRONMENT SHARDOPS_SOURCE=${PROJECT_SOURCE_DIR})
