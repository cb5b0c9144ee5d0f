// Records the NumberProgram while the entry is elaborated.

#pragma once

#include "Value.h"

#include "tcc/Frontend/NumberProgram.h"

#include <map>

namespace tcc::frontend {

class GraphBuilder;

/// How the number given for a parameter is taken: as a constant, as one that each call is checked
/// for, or as a Varying.
enum class NumberUse : uint8_t { Constant, Fixed, Free };

/// Thrown to have the entry elaborated anew, with these parameters as constants.
struct NeedsConstants {
  SmallVector<unsigned> parameters;
};

class Varyings {
public:
  Value addArgument(unsigned position, StringRef name, Scalar number, NumberUse use);

  /// `foldNumbers`, where some operands vary.
  Value apply(Op op, ArrayRef<Value> operands, DType type);
  /// As an I64. It must lie in the range of `type`.
  Value truncate(Varying number, DType type);

  /// Each of these gives the value in the call at hand, and keeps the graph to calls that agree.
  bool ask(Op comparison, Varying number, double bound);
  Scalar fix(Varying number);
  [[noreturn]] void needConstant(Varying number) const;
  /// The same for one of the nodes that `toNode` made.
  [[noreturn]] void needConstant(const Node &input) const;

  NodeId toNode(GraphBuilder &b, Varying number, DType type);

  NumberProgram program;

private:
  using Step = NumberProgram::Step;

  unsigned add(Step step);
  Value derive(Step step);
  SmallVector<unsigned> findParameters(Varying number) const;

  std::map<unsigned, StringRef> parameterNames;
  std::map<std::tuple<Step::Kind, DType, Op, uint64_t, SmallVector<unsigned, 2>>, unsigned> known;
  std::map<std::pair<unsigned, DType>, NodeId> inputNodes;
  unsigned firstInputBuffer = 0;
};

} // namespace tcc::frontend
