tcc_add_library(Rewrites DEPENDS Group)
