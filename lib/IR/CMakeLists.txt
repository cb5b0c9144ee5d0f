tcc_add_library(IR)

# Clang cannot compile LLVM 14's JSON.h as C++20.
set_source_files_properties(JsonWriter.cpp PROPERTIES
  COMPILE_OPTIONS -std=c++17 SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
