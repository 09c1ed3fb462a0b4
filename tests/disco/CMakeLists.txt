shardops_suite(disco RANKS 1 2 3 4 5 VARIANTS)
# Their teams of two threads spin at barriers, and crawl unless each thread has a core.
set_tests_properties(disco.1 disco.avx2 disco.scalar PROPERTIES PROCESSORS 2)
