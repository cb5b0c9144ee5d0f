// Any bytes, as a .tx file, give a diagnostic or a valid graph: with nothing bound, and with what
// their first `# check:` comment binds.

#include "tcc/Frontend/Frontend.h"
#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/StringExtras.h"

using namespace tcc;

static void requireValid(const Graph &graph) {
  if (llvm::Error error = verify(graph))
    llvm::report_fatal_error(std::move(error));
}

static void buildGraph(const Program &program, const Bindings &bindings) {
  Expected<Graph> graph = elaborate(program, bindings);
  if (!graph)
    return llvm::consumeError(graph.takeError());
  requireValid(*graph);
  simplify(*graph);
  requireValid(*graph);
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  StringRef text = llvm::toStringRef({data, size});
  Expected<std::shared_ptr<const Program>> program = parse({"fuzz.tx", text.str()});
  if (!program) {
    llvm::consumeError(program.takeError());
    return 0;
  }
  Bindings bindings;
  buildGraph(**program, bindings);

  StringRef check = text.split("# check:").second.split('\n').first;
  if (check.empty())
    return 0;
  for (StringRef word : llvm::split(check, ' '))
    llvm::consumeError(define(**program, word.split('=').first, word.split('=').second, bindings));
  buildGraph(**program, bindings);
  return 0;
}
