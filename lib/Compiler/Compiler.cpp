// The passes, in order.

#include "tcc/Compiler/Compiler.h"

#include "tcc/Transforms/Passes.h"

namespace tcc {

static llvm::Error optimize(Graph &graph) {
  simplify(graph);
  formOnlineSoftmax(graph);
  simplify(graph);
  formFusedMultiplyAdds(graph);
  markApproximate(graph);
  return verify(graph);
}

Expected<Plan> compile(Graph graph, const CompileOptions &) {
  if (llvm::Error error = optimize(graph))
    return error;
  return makeError("kernels cannot be generated yet");
}

llvm::Error printStage(Graph graph, const CompileOptions &, Stage, raw_ostream &os) {
  if (llvm::Error error = optimize(graph))
    return error;
  os << graph;
  return llvm::Error::success();
}

} // namespace tcc
