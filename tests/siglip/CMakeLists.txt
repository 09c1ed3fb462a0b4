shardops_suite(siglip RANKS 1 2 3 4 5 VARIANTS)
