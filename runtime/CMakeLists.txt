# TccRuntime holds the runtime's objects. libtccrt exports their C interface and nothing else.

find_package(Threads REQUIRED)
set(TCC_CUDA_ROOT "" CACHE PATH "One more place to look for NVRTC and cuBLAS at run time")

file(GLOB sources CONFIGURE_DEPENDS *.cpp cuda/*.cpp)
add_library(TccRuntime OBJECT ${sources})
target_include_directories(TccRuntime PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(TccRuntime PRIVATE TCC_VERSION="${PROJECT_VERSION}")
set_property(SOURCE cuda/Library.cpp PROPERTY COMPILE_DEFINITIONS TCC_CUDA_ROOT="${TCC_CUDA_ROOT}")
target_link_libraries(TccRuntime PUBLIC
  TccCompiler TccExplain TccInterpreter TccSimulator Threads::Threads ${CMAKE_DL_LIBS})
# Cached plans are keyed by this digest of the code.
target_link_options(TccRuntime PUBLIC LINKER:--build-id)

add_library(tccrt SHARED)
add_library(Tcc::runtime ALIAS tccrt)
target_link_libraries(tccrt PRIVATE TccRuntime)
target_link_options(tccrt PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/tccrt.map)
target_include_directories(tccrt INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(tccrt INTERFACE cxx_std_17)
set_target_properties(tccrt PROPERTIES
  EXPORT_NAME runtime
  VERSION ${PROJECT_VERSION}
  # Raise it when a struct or an enum of c_api.h changes, so that an old program refuses to start.
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/tccrt.map)
