# Each library links only those before it.
foreach(name IR Frontend Transforms Fusion Schedule Kernel Lowering CodeGen Interpreter Simulator
             Explain Compiler)
  add_subdirectory(${name})
endforeach()
