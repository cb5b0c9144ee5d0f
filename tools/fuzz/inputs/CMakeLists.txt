# libFuzzer targets for what tcc reads. `tools/dev fuzz` builds them with the `fuzz` preset.

if(NOT TCC_BUILD_FUZZERS)
  # Never built: it puts their flags into compile_commands.json, for clang-tidy.
  add_library(TccFuzzSources OBJECT EXCLUDE_FROM_ALL
    FuzzIndex.cpp FuzzNpy.cpp FuzzNpz.cpp FuzzSafetensors.cpp FuzzTx.cpp)
  set_target_properties(TccFuzzSources PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(TccFuzzSources PRIVATE TccOptions)
  return()
endif()

# The readers take only memory from the runtime, so the release build's will do.
find_library(TCC_RELEASE_RUNTIME tccrt HINTS ${PROJECT_SOURCE_DIR}/build/lib REQUIRED)

function(tcc_add_fuzzer name source)
  add_executable(fuzz-${name} ${source})
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endfunction()

tcc_add_fuzzer(tx FuzzTx.cpp TccFrontend TccTransforms)
tcc_add_fuzzer(npy FuzzNpy.cpp TccTensorFiles ${TCC_RELEASE_RUNTIME})
tcc_add_fuzzer(npz FuzzNpz.cpp TccTensorFiles ${TCC_RELEASE_RUNTIME})
tcc_add_fuzzer(index FuzzIndex.cpp TccTensorFiles ${TCC_RELEASE_RUNTIME})
tcc_add_fuzzer(safetensors FuzzSafetensors.cpp TccTensorFiles ${TCC_RELEASE_RUNTIME})
