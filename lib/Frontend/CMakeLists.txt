tcc_add_library(Frontend DEPENDS IR)
tcc_embed(TccFrontend Library.tx)
