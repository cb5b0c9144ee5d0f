tcc_add_library(Frontend DEPENDS IR)
