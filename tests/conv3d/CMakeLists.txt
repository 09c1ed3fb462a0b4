shardops_suite(conv3d RANKS 1 2 3 4 5 VARIANTS)
