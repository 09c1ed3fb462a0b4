// Preloaded, it answers as a BLIS that was built with pthreads does.

extern "C" long bli_info_get_enable_pthreads() { return 1; }
