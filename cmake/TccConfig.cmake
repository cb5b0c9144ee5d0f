# What find_package(Tcc) gives: the library Tcc::runtime, the tool Tcc::tcc, and tcc_add_kernels.

include(${CMAKE_CURRENT_LIST_DIR}/TccTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/TccAddKernels.cmake)
