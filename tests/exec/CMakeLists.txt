shardops_suite(exec RANKS 1)
