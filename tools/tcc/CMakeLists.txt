# The fuzzers link these too.
add_library(TccTensorFiles STATIC Elements.cpp Npy.cpp Safetensors.cpp TensorFile.cpp)
target_link_libraries(TccTensorFiles PUBLIC TccIR)

# The tool links the runtime statically, so that it is one file that can be copied anywhere.
add_executable(tcc Arguments.cpp Check.cpp CommandLine.cpp Main.cpp OutputFiles.cpp)
add_executable(Tcc::tcc ALIAS tcc)
target_link_libraries(tcc PRIVATE TccTensorFiles TccRuntime)

# Clang cannot compile LLVM 14's JSON.h as C++20.
set_property(SOURCE Safetensors.cpp PROPERTY COMPILE_OPTIONS -std=c++17)
set_property(SOURCE Safetensors.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
