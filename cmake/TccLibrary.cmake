# What every target of the project is compiled with.
add_library(TccOptions INTERFACE)
target_include_directories(TccOptions INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(TccOptions INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# At -O3, g++ 12 gives these falsely inside std::string and std::optional.
target_compile_options(TccOptions INTERFACE
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")
target_link_libraries(TccOptions INTERFACE TccLLVM)

# tcc_add_library(Name [DEPENDS Other...]): the static library TccName, from lib/Name/*.cpp.
function(tcc_add_library name)
  cmake_parse_arguments(ARG "" "" "DEPENDS" ${ARGN})
  list(TRANSFORM ARG_DEPENDS PREPEND Tcc)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/${name}/*.cpp)
  add_library(Tcc${name} STATIC ${sources})
  target_link_libraries(Tcc${name} PUBLIC TccOptions ${ARG_DEPENDS})
endfunction()

# tcc_embed(target file...): lets the target's sources write `#include "Name.ext.inc"` to get
# the text of Name.ext as a string literal.
function(tcc_embed target)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file FILENAME name)
    file(READ ${file} text)
    file(CONFIGURE OUTPUT ${folder}/${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  target_include_directories(${target} PRIVATE ${folder})
endfunction()
