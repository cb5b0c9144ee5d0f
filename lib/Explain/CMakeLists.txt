tcc_add_library(Explain DEPENDS CodeGen Cost Simulator)
