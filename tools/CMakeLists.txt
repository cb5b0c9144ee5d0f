add_subdirectory(tcc)
if(TCC_BUILD_TESTS)
  add_subdirectory(host-bench)
endif()
