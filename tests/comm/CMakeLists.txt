shardops_suite(comm RANKS 1 2 3 5 VARIANTS)
