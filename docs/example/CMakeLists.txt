# A project of your own that uses shardops: an installed one, or with -DSHARDOPS_GIT=URL one that it builds itself.
cmake_minimum_required(VERSION 3.21)
project(example CXX)

if(SHARDOPS_GIT)
  find_package(Kokkos REQUIRED)
  include(FetchContent)
  FetchContent_Declare(shardops GIT_REPOSITORY ${SHARDOPS_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(shardops)
else()
  find_package(shardops REQUIRED) # which finds the Kokkos that it was built with
endif()

add_executable(example example.cpp)
target_link_libraries(example PRIVATE shardops::shardops)

option(FIT_GEOID "Also build the training example, which reads its data with HDF5" OFF)
if(FIT_GEOID)
  enable_language(C)
  find_package(HDF5 REQUIRED)
  add_executable(fit_geoid fit_geoid.cpp)
  target_link_libraries(fit_geoid PRIVATE shardops::shardops HDF5::HDF5)
endif()
