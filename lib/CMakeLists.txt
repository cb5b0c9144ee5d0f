# Each library links only those before it.
foreach(name IR Frontend Transforms Fusion Schedule Kernel Lowering CodeGen Interpreter Simulator
             Compiler)
  add_subdirectory(${name})
endforeach()
