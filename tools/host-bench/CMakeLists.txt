# Built only on request: `cmake --build build --target tcc-host-bench`.
find_package(CUDAToolkit 12 QUIET)
if(TARGET CUDA::cuda_driver)
  add_executable(tcc-host-bench EXCLUDE_FROM_ALL Main.cpp)
  target_link_libraries(tcc-host-bench PRIVATE tccrt CUDA::cuda_driver)
  # The path that was linked against holds a stub, which must not be found at run time.
  set_target_properties(tcc-host-bench PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH ${PROJECT_BINARY_DIR}/lib)
endif()
