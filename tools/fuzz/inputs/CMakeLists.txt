# libFuzzer targets for what tcc reads. `tools/dev fuzz` builds them with the `fuzz` preset.

# The readers take only memory from the runtime, so the release build's will do.
find_library(TCC_RELEASE_RUNTIME tccrt HINTS ${PROJECT_SOURCE_DIR}/build/lib REQUIRED)

function(tcc_add_fuzzer name source)
  add_executable(fuzz-${name} ${source})
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endfunction()

tcc_add_fuzzer(tx FuzzTx.cpp TccFrontend TccTransforms)
tcc_add_fuzzer(npy FuzzNpy.cpp TccTensorFiles ${TCC_RELEASE_RUNTIME})
tcc_add_fuzzer(safetensors FuzzSafetensors.cpp TccTensorFiles ${TCC_RELEASE_RUNTIME})
