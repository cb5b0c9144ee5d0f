tcc_add_library(Kernel DEPENDS IR)
