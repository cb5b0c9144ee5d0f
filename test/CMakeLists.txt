# lit runs every test, the GoogleTest binary included: `lit -sv build/test`, or `ctest`.

find_package(GTest)
find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT GTest_FOUND OR NOT Python3_FOUND)
  message(STATUS "tcc: leaving out the tests, which need GoogleTest and Python 3.10")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(tcc-unit-tests ${sources})
target_include_directories(tcc-unit-tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(tcc-unit-tests PRIVATE
  TccCompiler TccInterpreter TccExplain TccKernel GTest::gtest_main)

add_subdirectory(Runtime)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

cmake_path(GET Python3_EXECUTABLE PARENT_PATH python_folder)
find_program(TCC_LIT NAMES lit llvm-lit HINTS ${python_folder})
add_test(NAME lit COMMAND ${TCC_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR})
