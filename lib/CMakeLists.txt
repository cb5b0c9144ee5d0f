# Each library links only those before it.
foreach(name IR Frontend Transforms Cost Group Rewrites Fusion Schedule Kernel Lowering CodeGen Interpreter
             Simulator Explain Compiler)
  add_subdirectory(${name})
endforeach()
