tcc_add_library(Interpreter DEPENDS IR)
