tcc_add_library(Compiler DEPENDS Frontend Transforms Lowering CodeGen)
