# tcc_add_kernels(target file.tx... [ARCH sm_90] [ENTRY def] [NAME name]
#                 [DEFINES NAME=VALUE...] [OPTIONS option...])
#
# Compiles TX ahead of time into `target`, which then needs neither tcc nor NVRTC to run. For each
# file the target can include STEM.h, or with NAME, NAME.h. The project must enable CUDA.
function(tcc_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "ARCH;ENTRY;NAME" "DEFINES;OPTIONS")
  list(LENGTH ARG_UNPARSED_ARGUMENTS count)
  if(count EQUAL 0 OR (ARG_NAME AND count GREATER 1))
    message(FATAL_ERROR "tcc_add_kernels needs one or more .tx files, and with NAME only one")
  endif()
  if(NOT CMAKE_CUDA_COMPILER_LOADED)
    message(FATAL_ERROR "tcc_add_kernels needs CUDA: call enable_language(CUDA) first")
  endif()
  if(NOT ARG_ARCH)
    set(ARG_ARCH sm_90)
  endif()
  if(NOT ARG_ARCH MATCHES "^sm_[0-9]+a?$")
    message(FATAL_ERROR "tcc_add_kernels: ARCH is like sm_90, not '${ARG_ARCH}'")
  endif()

  list(TRANSFORM ARG_DEFINES PREPEND -D)
  set(options --arch=${ARG_ARCH} ${ARG_DEFINES} ${ARG_OPTIONS})
  if(ARG_ENTRY)
    list(APPEND options --entry=${ARG_ENTRY})
  endif()
  if(ARG_NAME)
    list(APPEND options --name=${ARG_NAME})
  endif()
  # Kernels for sm_90 may use the instructions of sm_90a.
  set(nvcc_arch -arch=${ARG_ARCH})
  if(ARG_ARCH MATCHES "^sm_90a?$")
    set(nvcc_arch -gencode=arch=compute_90a,code=sm_90a)
  endif()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}-kernels)
  file(MAKE_DIRECTORY ${folder})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${folder}>)
  foreach(file IN LISTS ARG_UNPARSED_ARGUMENTS)
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file STEM LAST_ONLY name)
    if(ARG_NAME)
      set(name ${ARG_NAME})
    endif()
    add_custom_command(
      OUTPUT ${folder}/${name}.cu ${folder}/${name}.h
      COMMAND Tcc::tcc ${file} ${options} --emit-cuda --launcher -o ${folder}/${name}.cu
      COMMAND Tcc::tcc ${file} ${options} --emit-header -o ${folder}/${name}.h
      DEPENDS ${file} Tcc::tcc
      COMMENT "Compiling ${name} with tcc"
      VERBATIM)

    # A library of their own, so that the kernels keep their architecture whatever the target's is.
    string(MAKE_C_IDENTIFIER ${target}_${name}_kernels objects)
    add_library(${objects} OBJECT ${folder}/${name}.cu)
    set_target_properties(${objects} PROPERTIES CUDA_ARCHITECTURES OFF POSITION_INDEPENDENT_CODE ON)
    target_compile_features(${objects} PRIVATE cuda_std_17)
    target_compile_options(${objects} PRIVATE ${nvcc_arch})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
    add_dependencies(${target} ${objects})
  endforeach()
endfunction()
