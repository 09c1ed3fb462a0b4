# Tests link the same object with a stand-in for NCCL.
add_library(shardops_main OBJECT shardops.cpp)
target_link_libraries(shardops_main PUBLIC shardops_run PRIVATE CLI11::CLI11)
shardops_set_flags(shardops_main)

add_executable(shardops_program)
set_target_properties(shardops_program PROPERTIES OUTPUT_NAME shardops)
target_link_libraries(shardops_program PRIVATE shardops_main)
shardops_set_flags(shardops_program)
