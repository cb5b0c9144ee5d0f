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
target_link_options(TccLLVM INTERFACE LINKER:--as-needed LINKER:--exclude-libs,ALL)
target_link_libraries(TccLLVM INTERFACE LLVMSupport)

# Before version 19 it asks terminfo whether a terminal has colours. The static library spares the
# binaries a dependency that minimal containers lack.
if(TARGET Terminfo::terminfo)
  find_library(TCC_STATIC_TERMINFO libtinfo.a)
  if(TCC_STATIC_TERMINFO)
    include(CheckLinkerFlag)
    check_linker_flag(C "-shared;-Wl,--whole-archive,${TCC_STATIC_TERMINFO},--no-whole-archive"
                      TCC_STATIC_TERMINFO_IS_PIC)
    if(TCC_STATIC_TERMINFO_IS_PIC)
      set_target_properties(Terminfo::terminfo PROPERTIES IMPORTED_LOCATION ${TCC_STATIC_TERMINFO})
    endif()
  endif()
endif()
