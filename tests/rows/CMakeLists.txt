shardops_suite(rows RANKS 1)
