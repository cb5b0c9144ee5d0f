tcc_add_library(Lowering DEPENDS Schedule Kernel)
