tcc_add_library(IR)
