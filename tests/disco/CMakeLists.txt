shardops_suite(disco RANKS 1 2 3 4 5 VARIANTS)
