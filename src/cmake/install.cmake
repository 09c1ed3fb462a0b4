# The program, the example decks, the library with its public headers, a CMake package, and an archive of them.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The public headers. One that has been released stays, at its path.
set(public_headers
    shardops.hpp
    comm/comm.hpp comm/message.hpp comm/transport.hpp
    core/activation.hpp core/bfloat16.hpp core/element.hpp core/error.hpp core/function_ref.hpp core/group.hpp
    core/heartbeat.hpp core/index.hpp core/shape.hpp
    exec/buffer.hpp exec/compat.hpp exec/copy.hpp exec/kernel.hpp exec/space.hpp exec/workspace.hpp
    nn/checkpoint_decode.hpp nn/layer.hpp nn/layers.hpp nn/network.hpp
    ops/conv3d/conv3d.hpp ops/conv3d/local_conv3d.hpp ops/conv3d/options.hpp
    ops/disco/disco_conv.hpp ops/disco/options.hpp
    ops/knn/knn.hpp ops/knn/options.hpp
    ops/siglip/siglip_loss.hpp ops/siglip/options.hpp
    ops/tiled/tiled_decode.hpp ops/tiled/decoder.hpp ops/tiled/options.hpp)
foreach(header IN LISTS public_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES src/shardops/${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardops/${folder})
endforeach()
install(FILES ${PROJECT_BINARY_DIR}/src/generated/shardops/core/version.hpp
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/shardops/core)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shardops)
install(TARGETS shardops shardops_core shardops_simd EXPORT shardops INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT shardops NAMESPACE shardops:: FILE shardopsTargets.cmake DESTINATION ${package_folder})
set(kokkos_hint ${Kokkos_DIR})
set(kernels_hint ${KokkosKernels_DIR})
if(SHARDOPS_INSTALL_KOKKOS) # one in a cache, which the user may clear
  install(DIRECTORY ${SHARDOPS_INSTALL_KOKKOS}/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/shardops/kokkos USE_SOURCE_PERMISSIONS)
  set(kokkos_hint "\${CMAKE_CURRENT_LIST_DIR}/../../shardops/kokkos")
  set(kernels_hint ${kokkos_hint})
endif()
configure_file(src/cmake/shardopsConfig.cmake.in shardopsConfig.cmake @ONLY)
write_basic_package_version_file(shardopsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shardopsConfig.cmake ${PROJECT_BINARY_DIR}/shardopsConfigVersion.cmake
        DESTINATION ${package_folder})

if(SHARDOPS_PROGRAM)
  # The BLAS, MPI and HDF5 that it was linked with, and not whichever the system prefers.
  set_target_properties(shardops_program PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS shardops_program)
  install(DIRECTORY inputs DESTINATION ${CMAKE_INSTALL_DATADIR}/shardops)
  install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/shardops)
  install(FILES README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/shardops)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
include(CPack)
