add_executable(shardops_program shardops.cpp)
set_target_properties(shardops_program PROPERTIES OUTPUT_NAME shardops)
target_link_libraries(shardops_program PRIVATE shardops_run fmt::fmt CLI11::CLI11)
shardops_set_flags(shardops_program)
