shardops_test_program(core LIBRARIES shardops_core GTest::gmock_main)
shardops_add_test(core COMMAND $<TARGET_FILE:test_core>)
