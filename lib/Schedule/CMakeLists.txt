tcc_add_library(Schedule DEPENDS Rewrites)
