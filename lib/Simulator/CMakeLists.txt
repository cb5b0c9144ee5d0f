tcc_add_library(Simulator DEPENDS Kernel)
