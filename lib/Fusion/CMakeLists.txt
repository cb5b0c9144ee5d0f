tcc_add_library(Fusion DEPENDS Cost Rewrites)
