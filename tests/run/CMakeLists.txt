shardops_suite(run RANKS 1 2 3 5)
