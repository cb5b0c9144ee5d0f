# The tool links the runtime statically, so that it is one file that can be copied anywhere.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tcc ${sources})
add_executable(Tcc::tcc ALIAS tcc)
target_link_libraries(tcc PRIVATE TccRuntime)

# Clang cannot compile LLVM 14's JSON.h as C++20.
set_property(SOURCE Safetensors.cpp PROPERTY COMPILE_OPTIONS -std=c++17)
set_property(SOURCE Safetensors.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
