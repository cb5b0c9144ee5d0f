# Finds LLVM 14 or later and defines TccLLVM: its Support library, linked statically and with no
# symbol exported, because the process that loads tcc may hold another LLVM.

# Distributions install each version in a prefix of its own, where CMake does not look.
file(GLOB prefixes /usr/lib/llvm-* /usr/lib64/llvm* /usr/lib/llvm/*)
list(SORT prefixes COMPARE NATURAL ORDER DESCENDING)
foreach(prefix IN LISTS prefixes)
  if(EXISTS ${prefix}/include/llvm/ADT/StringRef.h)
    list(APPEND llvm_prefixes ${prefix})
  endif()
endforeach()
find_package(LLVM CONFIG HINTS ${llvm_prefixes})
if(NOT LLVM_FOUND OR LLVM_VERSION_MAJOR LESS 14)
  message(FATAL_ERROR "tcc needs LLVM 14 or later. Install it (`apt install llvm-dev`), or set "
                      "LLVM_DIR to the folder that holds its LLVMConfig.cmake.")
endif()

add_library(TccLLVM INTERFACE)
target_include_directories(TccLLVM SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
# LLVMSupport names Z3, zlib and others that the parts in use here never call.
target_link_options(TccLLVM INTERFACE LINKER:--as-needed)
# A program exports nothing anyway, but for a sanitizer's runtime, which it must.
target_link_options(TccLLVM INTERFACE
  $<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>:LINKER:--exclude-libs,ALL>)
target_link_libraries(TccLLVM INTERFACE LLVMSupport)
