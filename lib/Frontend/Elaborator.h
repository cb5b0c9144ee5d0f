// Runs a program at compile time, as Python would. Operations on tensors leave nodes in the graph;
// everything else (calls, loops, conditions, tuples) is gone when it ends.

#pragma once

#include "Objects.h"
#include "Paths.h"
#include "Scope.h"
#include "tcc/Frontend/Frontend.h"

#include "llvm/ADT/DenseSet.h"

namespace tcc::frontend {

/// What a parameter's or a result's annotation says.
struct Annotation {
  enum Kind : uint8_t { Anything, Int, Bool, String, Scalar, Tensor, Container };
  Kind kind = Anything;
  /// Of a scalar or a tensor: the element type, or else the name of its type variable.
  std::optional<DType> type;
  StringRef typeVariable;
  bool hasEllipsis = false;
  /// Whether `type` is F32 only as the usual width of a `float`.
  bool isPythonFloat = false;
  /// Those after the `...`.
  ArrayRef<const Expression *> dims;
  /// In place of `hasEllipsis`, where the `...` stands for other axes in each item of a container.
  bool ownsBatch = false;

  Sequence::Kind container = Sequence::List;
  /// One for each item of a tuple, or if it `repeats`, at most one for all.
  ArrayRef<const Expression *> items;
  bool repeats = true;

  bool takesMoreAxes() const { return hasEllipsis || ownsBatch; }
};

/// An axis of a parameter whose extent is `factor * symbol + offset`, and so gives the symbol.
struct Equation {
  StringRef symbol;
  unsigned parameter;
  /// Among the annotation's `dims`.
  unsigned dim;
  Expr factor, offset;
};

/// By the positions in `Bindings::varying`.
using NumberUses = std::map<unsigned, NumberUse>;

/// Asks for the entry's backward function in its place.
struct BackwardEntry {
  /// The parameters or leaves whose gradients it returns.
  std::vector<std::string> wanted;
  /// Its parameters for the results' gradients.
  std::vector<Parameter> gradients;
  Pass pass;
};
/// Those parameters. If only a call can tell the results, there is no `forward` graph.
std::vector<Parameter> describeGradients(const Graph *forward, ArrayRef<Part> returned);

class Elaborator {
public:
  explicit Elaborator(const Library &library, const Source *source = nullptr)
      : library(library), source(source) {}

  /// Runs the statements at the top of a file, which define its functions and constants. Those
  /// that it imports must have run before.
  void runModule(const Module &module, Scope &scope);
  /// These two need `runModule` to have run on the entry's file.
  std::vector<Parameter> describeParameters(const Function &entry, llvm::StringSet<> &symbols,
                                            bool &hasBatch);
  Graph buildEntry(const Function &entry, const Bindings &bindings, const NumberUses &uses,
                   NumberProgram *numbers, std::vector<Part> *returned);
  /// Has the entry's leaves take their sizes as constants, which read better in a message.
  bool fixesLeaves = false;
  std::optional<BackwardEntry> backward;

  /// Adds what only the state at the time of a fault can tell: its place, and the calls that led
  /// there.
  void complete(Diagnostic &diagnostic) const;

private:
  friend class EntryBinder;

  /// A call or a comprehension in progress, or the top of a file.
  struct Frame {
    const Function *function = nullptr;
    Location caller;
    /// How much of its file's scope it sees.
    unsigned visible = Scope::Everything;
    /// The first node that it may have made.
    NodeId firstNode = 0;
    std::shared_ptr<Environment> environment = std::make_shared<Environment>();
    llvm::StringMap<Value> &locals = environment->variables;
    /// What `...` stands for.
    std::optional<Shape> batch;
    Value result;
    const Statement *returnedAt = nullptr;
    bool mayReturnNothing = false;
  };
  enum class Flow : uint8_t { Next, Break, Continue, Return };
  struct Keyword {
    StringRef name;
    Location location;
    Value value;
  };
  struct Arguments {
    Values positional;
    SmallVector<Keyword, 2> keywords;
  };

  Frame &frame() { return frames.back(); }
  bool inLibrary() const;
  /// Makes `location` the place of new nodes and of faults, unless it is in the library.
  void moveTo(Location location);

  // Names.cpp
  const Value *find(StringRef name);
  /// A variable or one of the file's own constants.
  const Value *findOwn(StringRef name);
  void bind(StringRef name, Value value);
  void nameNode(NodeId node, StringRef name);
  [[noreturn]] void failUnknownName(StringRef name, bool isCalled = false);
  /// Fails if `attribute` is `torch.sum` or the like.
  void checkNotModule(const Expression &attribute);
  [[noreturn]] void failUnknownMember(const Value &object, StringRef name, bool isCalled);

  // Expressions.cpp
  Value evaluate(const Expression &expression);
  /// A tensor as it is now, with memory of its own if it shares none.
  Value hold(const Value &value);
  Value evaluateCompound(const Expression &expression);
  Values evaluateItems(ArrayRef<const Expression *> items);
  Value evaluateUnary(const Expression &expression);
  Value evaluateBinary(const Expression &chain);
  /// `testLink`, if given, decides each comparison of a chain but the last.
  Value evaluateComparison(const Expression &chain,
                           function_ref<bool(const Value &)> testLink = nullptr);
  Value evaluateLogical(const Expression &chain);
  Value evaluateAttribute(const Expression &attribute);
  Value evaluateSubscript(const Expression &subscript);
  Value operate(const Operator &op, const Value &left, const Value &right);
  bool test(const Expression &condition, const Twine &what);

  // Displays.cpp
  struct Entries {
    std::vector<StringRef> keys;
    Values values;
  };
  /// Adds an Entry or a Spread; or any other expression's value, with no key.
  void addEntry(const Expression &entry, Entries &entries);
  Value evaluateDict(const Expression &dict);
  Value evaluateComprehension(const Expression &comprehension);
  void runClauses(const Expression &element, ArrayRef<const Expression *> clauses, Entries &made);
  /// A message may show any value, and shows a size by its name.
  std::string format(const Expression &string, bool isMessage);

  // Statements.cpp
  Flow execute(Block block);
  Flow execute(const Statement &statement);
  void executeImport(const Import &import);
  Flow executeIf(const Statement &statement);
  Flow executeFor(const Statement &statement);
  void executeAssert(const Statement &statement);
  void countStatement();
  void assign(const Expression &target, const Value &value);
  /// The items of a sequence, or the rows of a tensor.
  Values unpack(const Value &value, const Twine &what);
  /// Calls `step` on each item until it answers false.
  void iterate(const Expression &sequence, function_ref<bool(const Value &)> step);

  // Calls.cpp
  Value makeClosure(const Function &function);
  Value evaluateCall(const Expression &call);
  const Function &findMethod(const Expression &attribute, const Value &object);
  Value call(const Function &function, const Arguments &arguments, bool isStatement = false);
  void enter(const Function &function);
  /// One value for each parameter. Defaults are evaluated in the callee's frame.
  Values matchArguments(const Function &function, const Arguments &arguments);
  /// Runs the body of the current frame, whose parameters are bound.
  Value runBody();

  // Writes.cpp
  void assignElements(const Expression &target, const Value &value);
  /// If `method` is that of `x.at[key]`: its declaration, with `x` and the key as its `arguments`.
  const Function *findUpdate(const Expression &method, Values &arguments);
  Value evaluateUpdate(const Function &function, ArrayRef<Value> arguments);
  /// The memory of `x`, once `x[key]` has been replaced by the values, or combined with them.
  NodeId scatter(const Tensor &x, const Objects::Place &place, const Value &key, const Value &given,
                 std::optional<Reducer> reducer, bool reports);
  /// A call by the library, for which a user's function must be free of side effects.
  Value callBack(const Function &function, Arguments arguments);
  Value callLibrary(StringRef name, Values arguments);
  /// The result of `source[key]`, or of a library function, with the memory that NumPy gives it.
  Value shareIndexed(const Tensor &result, const Tensor &source, const Value &key);
  Value shareResult(const Function &function, const Value &result, const Value &first);

  // EntryParameters.cpp
  void bindEntry(const Bindings &bindings, const NumberUses &uses);

  // Gradients/BackwardEntry.cpp
  Values watchParameters(ArrayRef<std::string> names);
  Value runBackward(const BackwardEntry &backward, const Bindings &bindings);

  // Signatures.cpp
  Annotation readAnnotation(const Expression *annotation);
  using ItemMap = function_ref<Value(const Annotation &, const Value &, const Twine &path)>;
  /// Checks that `value` has the containers that `annotation` says, and replaces what they hold.
  Value mapItems(const Annotation &annotation, const Value &value, const Twine &path, ItemMap map);
  /// Those in it that are no containers.
  SmallVector<Annotation, 1> findLeaves(const Annotation &annotation);
  /// The names in `dim` that have no value yet.
  SmallVector<StringRef, 2> unknownsIn(const Expression &dim);
  /// The first axis that gives an unknown symbol; one where it stands alone comes before all.
  std::optional<Equation> findEquation(ArrayRef<Annotation> annotations);
  Shape evaluateShape(const Annotation &annotation);
  void bindParameters(ArrayRef<Value> values);
  /// Checks all but the sizes, and binds the type variable.
  void checkTensor(const Annotation &annotation, const Value &value, const Twine &what);
  Value checkScalar(const Annotation &annotation, const Value &value, const Twine &what);
  Tensor checkShape(const Annotation &annotation, const Tensor &tensor, const Twine &what);
  Value convertResult(const Expression &annotation, const Value &value, const Twine &what);
  Value convertItem(Annotation annotation, const Value &value, const Twine &what);

  const Library &library;
  const Source *source;
  /// That of the user's files, or of the library while it is being loaded.
  Scope *scope = nullptr;
  /// How much of it is visible at the end of each file.
  llvm::DenseMap<const Module *, unsigned> ends;
  /// The imports that found no file, by the names that they would have given.
  llvm::StringMap<const Import *> skipped;
  GraphBuilder b;
  Objects objects{b};
  /// The object that an index of tensors made last.
  unsigned lastCopy = 0;
  /// The call that is a statement of its own, and so need not return anything.
  const Expression *discarded = nullptr;
  /// A fault leaves its frames here, for `complete`.
  std::deque<Frame> frames;
  /// Values only point to these, so no cycle keeps one alive.
  std::deque<Closure> closures;
  /// Which nodes the user has named.
  llvm::DenseSet<NodeId> namedByUser;
  /// The tensors that the user's statement has evaluated so far.
  std::vector<NodeId> evaluated;
  size_t statements = 0;
  unsigned depth = 0;
};

} // namespace tcc::frontend
