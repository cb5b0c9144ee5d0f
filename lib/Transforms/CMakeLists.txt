tcc_add_library(Transforms DEPENDS IR)
