shardops_suite(vae RANKS 1 2 3 5 VARIANTS LIBRARIES cudnn_double)
shardops_add_test(vae.im2col RANKS 2 COMMAND $<TARGET_FILE:test_vae> --gtest_filter=Untiled.* ENVIRONMENT SHARDOPS_CUDNN=0)
