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
