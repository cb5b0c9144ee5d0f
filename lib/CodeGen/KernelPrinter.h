// Prints one kernel as a `__global__` function. Each group of methods has a file of its own.

#pragma once

#include "Code.h"
#include "Helpers.h"
#include "SizeNames.h"
#include "Usage.h"

#include "tcc/CodeGen/Names.h"
#include "tcc/Kernel/Plan.h"

namespace tcc::cuda {

class KernelPrinter {
public:
  KernelPrinter(const Plan &plan, const kir::Kernel &kernel, Helpers &helpers, Writer &out)
      : plan(plan), kernel(kernel), usage(kernel), helpers(helpers), out(out),
        names(/*anonymous=*/out.isBare()) {}

  /// Where the preprocessor's `test` fails, the kernel is one that only traps. If it `isListed`,
  /// the file's table says which sizes it takes.
  void print(StringRef name, StringRef test = "", bool isListed = false);

private:
  /// An integer expression, and whether C++ gives it 64 bits.
  struct IndexCode : Code {
    bool wide = false;
  };

  // Declarations.cpp
  void printHeader(StringRef name, bool isListed);
  void printSignature(StringRef name, StringRef test, bool isListed);
  void printSharedArrays();
  /// Declares what differs among the jobs, and gives the block's number within its job.
  std::string printJob();
  std::string declareParameter(const kir::ArrayPtr &array);
  const std::string &declare(const kir::ArrayPtr &array);
  /// Brings an index variable into scope, and gives its type and name.
  std::string declare(const Expr &variable, int64_t headroom = 0);
  std::string typeName(DType type);
  /// Of an element in memory or in a vector.
  std::string storedTypeName(DType type);
  /// A call of a CUDA function or a helper. `function` may have template arguments.
  Code invoke(const Twine &function, ArrayRef<Code> arguments = {});

  // Statements.cpp
  void print(const kir::Block &block);
  bool printInitialized(const kir::Stmt &first, const kir::Stmt &second);
  bool printForwarded(const kir::Stmt &first, const kir::Stmt &second);
  void printBody(const Twine &head, const kir::Block &block);
  void print(const kir::Let &let);
  void print(const kir::LetIndex &let);
  void print(const kir::Assign &assign);
  void print(const kir::For &loop);
  void print(const kir::If &branch);
  void print(const kir::Return &);
  void print(const kir::Comment &comment);
  void printFill(const kir::Address &filled, const kir::Value &fill);
  void printWrite(const kir::Address &target, const Code &code);
  void statement(const Code &code) { out.line(code.text + ";"); }

  // Accesses.cpp
  /// An element: an lvalue, unless it lies in a `Vec`.
  Code element(const kir::Address &address);
  Code pointer(const kir::Address &address);
  /// The `Vec` or the plain row that holds a Register element, and the position in it.
  std::pair<Code, Expr> holder(const kir::Address &address);
  /// `width` elements of a Register array as a `Vec` of `type`.
  Code vectorAt(const kir::Address &address, int width, DType type);
  Code loadVector(const kir::Copy &copy);
  void printStore(const kir::Copy &copy);
  void printElementCopy(const kir::Copy &copy);
  std::optional<Code> wholeWindowTest(const kir::Copy &copy);
  void print(const kir::Copy &copy);

  // Intrinsics.cpp
  void print(const kir::Call &call);
  Code words(const kir::Address &address);
  /// The one that holds the element.
  Code wordOf(const kir::Address &address);
  Code mma(const kir::Call &call);
  Code warpgroupMma(const kir::Call &call);
  Code tensorLoad(const kir::Call &call);

  // Values.cpp
  Code value(const kir::Value &node);
  Code literal(const Scalar &constant);
  Code cast(const Code &code, DType from, DType to);
  Code cast(const kir::Value &from, DType to);
  Code apply(const kir::ValueNode &node);
  Code applyToFloats(const kir::ValueNode &node, ArrayRef<Code> operands);
  Code applyToIntegers(Op op, DType type, ArrayRef<Code> operands);
  Code shuffle(const kir::ValueNode &node);

  // Indices.cpp
  /// With a `buffer`, `expr` is an offset into that.
  IndexCode index(const Expr &expr, const Buffer *buffer = nullptr);
  /// `expr` as exactly an `int` or a `long long`.
  Code index(const Expr &expr, bool wide);
  /// `expr`, which `limited` is compared with or divided by.
  IndexCode bound(const Expr &expr, const Expr &limited);
  /// `base + expr` term by term, so that constant terms end up in the instruction. `base` points
  /// into `buffer`, if that is given.
  Code offsetBy(Code base, const Expr &expr, const Buffer *buffer = nullptr);
  Code test(const Condition &condition);
  IndexCode atom(const Atom &atom);
  IndexCode product(const Monomial &term, const Buffer *buffer);
  bool needsWide(Range range) const;

  const Plan &plan;
  const kir::Kernel &kernel;
  const Usage usage;
  Helpers &helpers;
  Writer &out;

  /// A variable whose value is printed where it is read.
  const kir::Let *forwarded = nullptr;
  NameScope names;
  SizeNames sizeNames;
  llvm::DenseMap<const kir::Array *, std::string> arrayNames;
  llvm::StringMap<IndexCode> variables, symbols;
  std::vector<std::string> tensorMapNames;
  /// Of a kernel with jobs: its table, and the declaration of each parameter.
  std::string tableName;
  std::vector<std::string> jobParameters;
};

} // namespace tcc::cuda
