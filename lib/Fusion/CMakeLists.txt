tcc_add_library(Fusion DEPENDS Rewrites)
