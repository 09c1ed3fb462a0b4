shardops_suite(nn RANKS 1 3)
foreach(target avx2 scalar)
  shardops_add_test(nn.${target} COMMAND $<TARGET_FILE:test_nn> ENVIRONMENT SHARDOPS_SIMD=${target})
endforeach()
