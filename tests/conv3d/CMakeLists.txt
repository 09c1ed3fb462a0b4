shardops_suite(conv3d RANKS 1 2 3 4 5 VARIANTS LIBRARIES cudnn_double)
if(NOT "CUDA" IN_LIST Kokkos_DEVICES AND NOT "HIP" IN_LIST Kokkos_DEVICES) # the fewest ranks that split all three axes
  shardops_add_test(conv3d.8 RANKS 8 COMMAND $<TARGET_FILE:test_conv3d> --gtest_filter=Conv3d.Blocks*)
endif()

option(SHARDOPS_LARGE_TESTS "Also run the tests that need 11 GB of memory and of disk" OFF)
shardops_test_program(conv3d_large SOURCES large/large_test.cpp
                      LIBRARIES test_program shardops_io HDF5::HDF5 GTest::gmock_main fmt::fmt)
if(SHARDOPS_LARGE_TESTS)
  shardops_add_test(conv3d.large COMMAND $<TARGET_FILE:test_conv3d_large> TIMEOUT 3600 LABELS large)
endif()
