# The runtime's tests use libtccrt as a host program does. The .test files here run them.

function(tcc_add_runtime_test name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
  target_link_libraries(${name} PRIVATE tccrt TccOptions GTest::gtest_main)
endfunction()

tcc_add_runtime_test(tcc-runtime-tests CallTest.cpp LayoutTest.cpp SpecializationTest.cpp WriteTest.cpp
                     LeafTest.cpp DiskCacheTest.cpp ${PROJECT_SOURCE_DIR}/runtime/DiskCache.cpp)
target_compile_definitions(tcc-runtime-tests PRIVATE TCC_VERSION="9.9")
set_property(SOURCE ${PROJECT_SOURCE_DIR}/runtime/DiskCache.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

find_package(CUDAToolkit 12 QUIET)
if(NOT TARGET CUDA::cuda_driver)
  return()
endif()

add_library(TccMockDriver SHARED MockDriver.cpp)
target_include_directories(TccMockDriver SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(TccMockDriver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/mock)
tcc_add_runtime_test(tcc-mock-driver-tests DriverTest.cpp PlanCacheTest.cpp TuningTest.cpp)
target_link_libraries(tcc-mock-driver-tests PRIVATE TccMockDriver)

tcc_add_runtime_test(tcc-gpu-tests GpuTest.cpp)
target_link_libraries(tcc-gpu-tests PRIVATE CUDA::cuda_driver)
# The path that was linked against holds a stub, which must not be found at run time.
set_target_properties(tcc-gpu-tests PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH ${PROJECT_BINARY_DIR}/lib)
