shardops_test_program(deck LIBRARIES shardops_deck GTest::gmock_main)
shardops_add_test(deck COMMAND $<TARGET_FILE:test_deck>)
