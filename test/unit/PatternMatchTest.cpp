// Patterns over a graph of a few nodes.

#include "tcc/IR/PatternMatch.h"
#include "tcc/IR/Rewrite.h"

#include <gtest/gtest.h>

namespace tcc::pattern {
namespace {

class PatternMatchTest : public ::testing::Test {
protected:
  NodeId apply(Op op, ArrayRef<NodeId> operands) {
    return graph.add(makeElementwise(op, graph[p], operands));
  }

  Graph graph;
  const NodeId p = graph.add({Node::Input, DType::F32}), q = graph.add({Node::Input, DType::F32});
  const NodeId two = graph.add(makeConstant(Scalar::ofReal(DType::F32, 2), {}));
  Capture x, y;
};

TEST_F(PatternMatchTest, CapturesOperandsInTheWrittenOrderFirst) {
  ASSERT_TRUE(match(graph, apply(Op::Add, {q, p}), x + y));
  EXPECT_EQ(x.id, q);
  EXPECT_EQ(y.id, p);
  EXPECT_FALSE(match(graph, apply(Op::Mul, {q, p}), x + y));
}

TEST_F(PatternMatchTest, OnlyCommutativeOperatorsMatchInEitherOrder) {
  Scalar c;
  ASSERT_TRUE(match(graph, apply(Op::Mul, {two, q}), x * constant(c)));
  EXPECT_EQ(x.id, q);
  EXPECT_EQ(c.real, 2);
  EXPECT_FALSE(match(graph, apply(Op::Div, {two, q}), x / constant(c)));
}

TEST_F(PatternMatchTest, ARepeatedCaptureIsOneNodeWithinOneMatch) {
  EXPECT_TRUE(match(graph, apply(Op::Mul, {p, p}), x * x));
  EXPECT_FALSE(match(graph, apply(Op::Mul, {p, q}), x * x));
  EXPECT_TRUE(match(graph, apply(Op::Mul, {q, q}), x * x));
}

TEST_F(PatternMatchTest, ALaterMismatchRevisitsAnEarlierChoice) {
  const NodeId sum = apply(Op::Add, {p, q});
  ASSERT_TRUE(match(graph, apply(Op::Sub, {sum, q}), (x + y) - x));
  EXPECT_EQ(y.id, p);
  EXPECT_TRUE(match(graph, sum, x + y, [&] { return x == q; }));
  EXPECT_FALSE(match(graph, sum, x + y, [&] { return x == two; }));
}

TEST_F(PatternMatchTest, AlternativesAreTriedInOrder) {
  const NodeId negated = apply(Op::Neg, q);
  ASSERT_TRUE(match(graph, negated, cast(x) | -x | x));
  EXPECT_EQ(x.id, q);
  ASSERT_TRUE(match(graph, negated, -x | x, [&] { return x != q; }));
  EXPECT_EQ(x.id, negated);
}

TEST_F(PatternMatchTest, NamesAnInnerNodeOfARootThatIsNotInTheGraph) {
  const NodeId difference = apply(Op::Sub, {p, q}), other = apply(Op::Sub, {p, q});
  Capture d;
  const auto square = named(d, x - y) * d;
  ASSERT_TRUE(match(graph, makeElementwise(Op::Mul, graph[p], {difference, difference}), square));
  EXPECT_EQ(d.id, difference);
  EXPECT_FALSE(match(graph, makeElementwise(Op::Mul, graph[p], {difference, other}), square));
}

TEST_F(PatternMatchTest, KindReducerAndNumberOfOperandsMustAgree) {
  Node fold = makeNode(Node::Reduce, graph[p], p);
  fold.reducer = Reducer::SumExp;
  EXPECT_TRUE(match(graph, fold, reduce(Reducer::SumExp, x)));
  EXPECT_FALSE(match(graph, fold, reduce(Reducer::Sum, x) | view(x) | cast(x)));
  fold.operands.push_back(q);
  // Its `op` is Add, as in every node that has none.
  EXPECT_FALSE(match(graph, fold, reduce(Reducer::SumExp, x) | (x + y)));
  EXPECT_FALSE(match(graph, apply(Op::Neg, p), elementwise(Op::Neg, x, y)));
}

} // namespace
} // namespace tcc::pattern
