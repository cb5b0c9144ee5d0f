# cmake -S . -B build -DCMAKE_PREFIX_PATH=/where/tcc/is/installed

cmake_minimum_required(VERSION 3.22)
project(TccLlamaExample LANGUAGES CXX)

find_package(Tcc 0.1 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

add_executable(llama main.cpp)
target_link_libraries(llama PRIVATE Tcc::runtime nlohmann_json::nlohmann_json)

# The model's text is a string in the program, which can then be moved anywhere.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS llama.tx)
file(READ llama.tx text)
file(CONFIGURE OUTPUT Model.cpp CONTENT [[extern const char *const Model = R"tx(@text@)tx";]] @ONLY)
target_sources(llama PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/Model.cpp)

# With no toolkit there is no graph, and each kernel is launched by itself.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_link_libraries(llama PRIVATE CUDA::cudart_static)
  target_compile_definitions(llama PRIVATE HAVE_CUDA_RUNTIME)
endif()
