tcc_add_library(CodeGen DEPENDS Kernel)
