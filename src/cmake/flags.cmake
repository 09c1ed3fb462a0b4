# The compiler flags of the project's own targets. None reaches a user's code.

function(shardops_set_flags target)
  target_compile_features(${target} PUBLIC cxx_std_17)
  target_compile_options(${target} PRIVATE -Wall -Wextra $<$<BOOL:${SHARDOPS_WERROR}>:-Werror>)
  # In a unity build GCC takes every source for a header, and objects to its unnamed namespace.
  set(gcc_unity "$<AND:$<CXX_COMPILER_ID:GNU>,$<BOOL:$<TARGET_PROPERTY:UNITY_BUILD>>>")
  target_compile_options(${target} PRIVATE $<${gcc_unity}:-Wno-subobject-linkage>)
  # A parent project that names no build type still gets fast kernels.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O3>)
  if(SHARDOPS_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE -O1 -g1 ${sanitizers})
    target_compile_definitions(${target} PRIVATE KOKKOS_ENABLE_DEBUG_BOUNDS_CHECK _GLIBCXX_ASSERTIONS)
    target_link_options(${target} PUBLIC ${sanitizers})
  endif()
endfunction()
