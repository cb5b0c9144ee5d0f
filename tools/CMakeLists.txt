if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/tcc/CMakeLists.txt)
  add_subdirectory(tcc)
endif()
