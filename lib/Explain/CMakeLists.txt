tcc_add_library(Explain DEPENDS CodeGen Simulator)
