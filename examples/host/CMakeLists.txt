# A project of its own that uses tcc: an installed one, or one that it fetches.
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=/where/tcc/is/installed
#   cmake -S . -B build -DTCC_GIT_URL=/path/or/url/of/tcc

cmake_minimum_required(VERSION 3.22)
project(TccHostExample LANGUAGES CXX)

set(TCC_GIT_URL "" CACHE STRING "Build tcc from this repository instead of finding it installed")
set(TCC_GIT_TAG main CACHE STRING "The branch, tag or commit to build")
if(TCC_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(Tcc GIT_REPOSITORY ${TCC_GIT_URL} GIT_TAG ${TCC_GIT_TAG})
  FetchContent_MakeAvailable(Tcc)
else()
  find_package(Tcc 0.1 REQUIRED)
endif()

add_executable(decoder main.cpp)
target_link_libraries(decoder PRIVATE Tcc::runtime)
target_compile_definitions(decoder PRIVATE DECODER_TX="${CMAKE_CURRENT_SOURCE_DIR}/decoder.tx")

# tcc needs no toolkit. The example uses one for its own stream and graph.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_link_libraries(decoder PRIVATE CUDA::cudart_static)
  target_compile_definitions(decoder PRIVATE HAVE_CUDA_RUNTIME)
endif()
