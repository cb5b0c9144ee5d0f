tcc_add_library(Explain DEPENDS Simulator)
