tcc_add_library(Cost DEPENDS IR)
