tcc_add_library(Group DEPENDS IR)
