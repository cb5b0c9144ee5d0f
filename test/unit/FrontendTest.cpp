// What the front end tells the runtime about a call: symbols, examples and guards.

#include "tcc/Frontend/Frontend.h"

#include "llvm/Support/FormatVariadic.h"

#include <gtest/gtest.h>

using namespace tcc;

namespace {

constexpr DType F32 = DType::F32;

std::shared_ptr<const Program> parsed(const std::string &text) {
  return llvm::cantFail(parse({"test.tx", text}));
}

Graph graphOf(const std::string &text, const Bindings &bindings) {
  Graph graph = llvm::cantFail(elaborate(*parsed(text), bindings));
  EXPECT_EQ(llvm::toString(verify(graph)), "");
  return graph;
}

testing::AssertionResult says(llvm::Error error, StringRef part) {
  std::string message = llvm::toString(std::move(error));
  return testing::AssertionResult(StringRef(message).contains(part)) << message;
}

testing::AssertionResult refuses(const std::string &text, const Bindings &bindings,
                                 StringRef part) {
  return says(elaborate(*parsed(text), bindings).takeError(), part);
}

bool admits(const Graph &graph, const SizeValues &values) {
  return llvm::all_of(graph.sizes.guards, [&](const Guard &guard) {
    return guard.condition.evaluate([&](const Atom &leaf) { return values.at(leaf.name); }) == true;
  });
}

TEST(Frontend, DescribesParameters) {
  auto program = parsed("EPS = 0.25\n"
                        "def f(x: T[N], y, eps: float = EPS * 2, on: bool = True, z=None): pass");
  ArrayRef<Parameter> parameters = getParameters(*program);
  ASSERT_EQ(parameters.size(), 5U);
  EXPECT_EQ(parameters[0].typeVariable, "T");
  EXPECT_EQ(parameters[1].kind, Parameter::Any);
  EXPECT_EQ(parameters[2].kind, Parameter::RuntimeScalar);
  EXPECT_EQ(parameters[2].type, F32);
  EXPECT_EQ(parameters[2].defaultValue->real, 0.5);
  EXPECT_EQ(parameters[3].kind, Parameter::Constant);
  EXPECT_TRUE(parameters[4].hasDefault && !parameters[4].defaultValue);
}

TEST(Frontend, KeepsTheLinesOfTheSource) {
  Graph graph = graphOf("def f(x: f32[N]):\r\n\r\n  y = -x\r\n  return y", {});
  const StringRef lines[] = {"", "def f(x: f32[N]):", "", "y = -x", "return y", ""};
  for (unsigned line = 0; line < std::size(lines); ++line)
    EXPECT_EQ(graph.source->getLine(line), lines[line]);
}

TEST(Frontend, SolvesSymbolsInDependencyOrder) {
  Graph graph = graphOf("def f(n: int, x: f32[H * D], s: f32, w: f32[n, D]): return x",
                        {.constants = {{"n", Scalar::ofInteger(DType::I64, 2)}},
                         .tensors = {{"x", {F32, {12}}}, {"w", {F32, {2, 4}}}}});
  const std::vector<Symbol> &symbols = graph.sizes.symbols;
  ASSERT_EQ(symbols.size(), 2U);
  EXPECT_EQ(std::tie(symbols[0].name, symbols[0].buffer, symbols[0].axis), std::tuple("D", 2U, 1U));
  EXPECT_EQ(symbols[1].divisor, Expr::symbol("D"));
  EXPECT_EQ(graph.sizes.examples, (SizeValues{{"D", 4}, {"H", 3}}));
}

TEST(Frontend, FixesASymbolThatNoCallCouldBind) {
  Graph graph = graphOf("def f(x: f32[2 * N + 1]): return x[:N]", {.tensors = {{"x", {F32, {7}}}}});
  EXPECT_TRUE(graph.sizes.symbols.empty());
  EXPECT_EQ(graph.buffers[1].shape, Shape{3});
}

TEST(Frontend, GuardsOnlyWhatItDecided) {
  Graph graph = graphOf("def f(x: f32[N], y: f32[K]): return x + y if N > 16 else x",
                        {.sizes = {{"N", 20}, {"K", 20}}});
  EXPECT_TRUE(admits(graph, {{"N", 17}, {"K", 17}}));
  EXPECT_FALSE(admits(graph, {{"N", 16}, {"K", 16}}));
  EXPECT_FALSE(admits(graph, {{"N", 20}, {"K", 21}}));
}

TEST(Frontend, ALoopLeavesFewGuards) {
  Graph graph = graphOf("def f(x: f32[N]):\n"
                        "    for i in range(5000):\n"
                        "        if i == N: x = -x\n"
                        "    return x",
                        {.sizes = {{"N", 4000}}});
  EXPECT_LT(graph.sizes.guards.size(), 100U);
  EXPECT_TRUE(admits(graph, {{"N", 4000}}));
  EXPECT_FALSE(admits(graph, {{"N", 6000}}));
}

/// The elements that a view of a vector of `size` picks.
std::vector<int64_t> picked(const Graph &graph, int64_t size) {
  const Node &node = graph[graph.results[0]];
  std::vector<int64_t> elements(*evaluate(node.shape[0], {{"N", size}}));
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    elements[i] =
        node.kind == Node::Input ? i : *evaluate(atIndex(node.map[0], Expr(i)), {{"N", size}});
  return elements;
}

/// Python's `list(range(size))[start:stop:step]`.
std::vector<int64_t> sliced(int64_t size, int64_t start, int64_t stop, int64_t step) {
  auto place = [&](int64_t bound) {
    return std::clamp<int64_t>(bound < 0 ? bound + size : bound, -(step < 0), size - (step < 0));
  };
  std::vector<int64_t> elements;
  for (int64_t i = place(start); step > 0 ? i < place(stop) : i > place(stop); i += step)
    elements.push_back(i);
  return elements;
}

TEST(Frontend, ASliceIsRightForEverySizeThatItsGuardsAdmit) {
  for (int start = -4; start <= 4; ++start)
    for (int stop = -4; stop <= 4; ++stop)
      for (int step : {-2, -1, 1, 3})
        for (const SizeValues &example : {SizeValues{}, {{"N", 0}}, {{"N", 3}}, {{"N", 9}}}) {
          std::string text =
              llvm::formatv("def f(x: f32[N]): return x[{0}:{1}:{2}]", start, stop, step);
          Graph graph = graphOf(text, {.sizes = example});
          ASSERT_TRUE(admits(graph, example.empty() ? SizeValues{{"N", 9}} : example)) << text;
          for (int64_t size = 0; size < 10; ++size) {
            if (!admits(graph, {{"N", size}}))
              continue;
            ASSERT_EQ(picked(graph, size), sliced(size, start, stop, step)) << text << size;
          }
        }
}

TEST(Frontend, AnUntypedParameterTakesItsArgumentsType) {
  for (bool ignoreSizes : {false, true}) {
    Graph graph = graphOf("def f(a, b, c=None): return a * b if c is None else c",
                          {.tensors = {{"a", {DType::BF16, {5, 1}}}, {"b", {DType::I8, {5, 7}}}},
                           .ignoreTensorSizes = ignoreSizes});
    EXPECT_EQ(printed(graph.buffers[2]), "out: bf16[a_size0, b_size1]");
    EXPECT_FALSE(admits(graph, {{"a_size0", 5}, {"b_size0", 6}, {"b_size1", 7}}));
  }
}

TEST(Frontend, NamesTheParameterThatDoesNotFit) {
  std::string text = "def f(x: T[..., 2 * N], w: T[..., N]): return x";
  auto call = [](TensorType x, TensorType w) { return Bindings{.tensors = {{"x", x}, {"w", w}}}; };
  EXPECT_TRUE(refuses(text, call({F32, {6}}, {F32, {4}}),
                      "'x' is f32[2 * N], but its argument is f32[6]: axis 0 must be 2 * N = 8"));
  EXPECT_TRUE(refuses(text, call({F32, {8}}, {DType::F16, {4}}), "'w' holds f32"));
  EXPECT_TRUE(refuses(text, call({F32, {8}}, {F32, {}}), "'w' has at least 1 axis"));
  EXPECT_TRUE(refuses(text, call({F32, {3, 8}}, {F32, {4}}), "'...' stands for 1 axis"));
  EXPECT_TRUE(refuses(text, call({F32, {3, 8}}, {F32, {2, 4}}), "must be batch0 = 3"));
  EXPECT_TRUE(refuses("def f(x: f32[2 * N]): return x", {.tensors = {{"x", {F32, {7}}}}},
                      "axis 0 must be a multiple of 2"));
}

TEST(Frontend, ReadsDefines) {
  auto program = parsed("def f(x: T[..., N], eps: f32, n: int, on: bool): return x");
  Bindings bindings;
  for (auto [name, value] :
       {std::pair("N", "1_024"), {"T", "bf16"}, {"batch", "(2, 3)"}, {"n", "-4"}, {"on", "False"}})
    llvm::cantFail(define(*program, name, value, bindings));
  EXPECT_EQ(bindings.sizes.at("N"), 1024);
  EXPECT_EQ(bindings.types.at("T"), DType::BF16);
  EXPECT_EQ(bindings.batch, (SmallVector<int64_t, 4>{2, 3}));
  EXPECT_EQ(bindings.constants.at("n").integer, -4);
  EXPECT_EQ(bindings.constants.at("on"), Scalar::ofInteger(DType::Bool, 0));

  EXPECT_TRUE(says(define(*program, "M", "4", bindings), "it has N, T, batch, n, on"));
  EXPECT_TRUE(says(define(*program, "N", "-1", bindings), "not negative"));
  EXPECT_TRUE(says(define(*program, "N", "4k", bindings), "'4k' is not a number"));
  EXPECT_TRUE(says(define(*program, "T", "float16", bindings), "write 'f16'"));
  EXPECT_TRUE(says(define(*program, "eps", "1", bindings), "--in eps="));
  EXPECT_TRUE(says(define(*program, "on", "2", bindings), "True or False"));
}

} // namespace
