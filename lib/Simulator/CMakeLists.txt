tcc_add_library(Simulator DEPENDS Cost Kernel)
# The tests spend their time here, and the loops over lanes are written to be vectorised.
target_compile_options(TccSimulator PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
