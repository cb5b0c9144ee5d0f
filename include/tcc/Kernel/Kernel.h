// Kernel IR: what one thread of a kernel does, structured and typed.
//
// The emitter prints it and the simulator runs it; neither decides anything. Grids and blocks have
// one dimension. Addresses and loop bounds are Exprs over the plan's symbols, the kernel's built-in
// variables, and the variables that enclosing For and LetIndex statements bind. A variable never
// has the name of another in scope, and always lies within the bounds that it carries.

#pragma once

#include "tcc/IR/Scalar.h"
#include "tcc/IR/Shape.h"
#include "tcc/IR/Source.h"

#include <variant>

namespace tcc::kir {

/// Named storage. Its identity is its address; its name is a wish, and may be any UTF-8 text.
struct Array {
  enum Space : uint8_t {
    /// The plan's `buffer`, indexed by one element offset.
    Global,
    /// The plan's `buffer`, a scalar passed by value. Takes no index.
    Parameter,
    Shared,
    /// Private to a thread. With no shape it is a plain variable. It is indexed only by constants
    /// and the variables of unrolled loops. Reading what was never written gives any value.
    Register,
  };
  std::string name;
  Space space;
  DType type;
  /// Of a Shared or Register array. Every index must lie within it.
  SmallVector<int64_t, 2> shape;
  /// Of a Shared array: unused elements after each run of the last axis.
  int64_t padding = 0;
  /// Of a Shared array, in bytes.
  int alignment = 16;
  unsigned buffer = 0;

  /// Of a Shared array, padding included.
  int64_t getBytes() const;
};
using ArrayPtr = std::shared_ptr<const Array>;

struct Address {
  ArrayPtr array;
  Index index;
};

struct ValueNode;
/// An immutable expression tree. Only a Let shares a computation.
using Value = std::shared_ptr<const ValueNode>;

struct ValueNode {
  enum Kind : uint8_t {
    Constant,
    /// `expr`, as I32 or I64.
    Integer,
    /// `condition`, as Bool.
    Test,
    /// The element at `address`.
    Read,
    /// `op` of the operands, with the meaning given in Scalar.h, rounded to `type`. Select
    /// evaluates only the operand that it chooses, so it can guard a Read.
    Apply,
    Cast,
    /// Operand 0 of the lane whose number is this lane's xor operand 1 (I32). All 32 lanes of the
    /// warp must take part.
    ShuffleXor,
    /// Operand 0 of the lane numbered operand 1.
    ShuffleFrom,
  };
  Kind kind;
  DType type;
  SmallVector<Value, 3> operands;
  Scalar constant;
  Expr expr;
  Condition condition;
  Address address;
  Op op = Op::Add;
  /// Of an F32 Apply: the GPU's approximate instruction will do. Infinities, NaN and the whole
  /// range of operands still work; only Exp and Exp2 may flush a subnormal result to zero.
  bool approximate = false;
};

struct Stmt;
using Block = std::vector<Stmt>;

/// Brings a Register array into scope, up to the end of the block, with every element set to
/// `value` if that is given.
struct Let {
  ArrayPtr array;
  Value value;
};

/// Binds an Expr variable to an integer value, up to the end of the block.
struct LetIndex {
  Expr variable;
  Value value;
};

/// Writes one element of any array; `value` has the array's type.
struct Assign {
  Address target;
  Value value;
};

/// Moves `width` elements, consecutive along the last axis, between a Register array and Global or
/// Shared memory: as one access per 16 bytes where it can. `width` is a power of two, and the
/// register side's last index is a multiple of it. The types are equal, except that F32 registers
/// may be stored to a narrow float, which rounds them as a Cast does.
struct Copy {
  Address target, source;
  int width;
  /// Whether the memory address is known to be a multiple of min(16, the bytes moved). If not, the
  /// copy looks at the address and uses the widest accesses that it allows. Always true of Shared.
  bool aligned = true;
  /// If given, only the elements `e` with `first <= e` and `e < last` are touched in memory; a load
  /// gives zero for the others. Either may lie far outside [0, width]. Global memory only.
  std::optional<Expr> first, last;
};

/// `for (variable = begin; variable < end; variable += step)`. Threads may differ in the bounds.
struct For {
  Expr variable, begin, end, step;
  /// Unrolled in full; the bounds are then constants.
  bool unrolled = false;
  Block body;
};

struct If {
  Value condition;
  Block body, otherwise;
};

/// The hardware's operations. Each has one device helper and one simulator function.
enum class Intrinsic : uint8_t {
  /// Every thread of the block meets here.
  BlockBarrier,
  /// The halves of a barrier among all threads of the cluster: Arrive releases this thread's
  /// writes and Wait acquires everyone's. They alternate. ClusterStart is an Arrive that releases
  /// nothing; it tells the other blocks that this one's shared memory exists.
  ClusterStart,
  ClusterArrive,
  ClusterWait,
  /// (Shared address; value, rank): writes the element in the shared memory of the cluster's block
  /// `rank`, which must be known to have started and must not have ended.
  ClusterStore,
  /// (Global address; value): adds to an F32, F64, I32 or I64 element atomically.
  AtomicAdd,
  /// (Global address of an I32 that was zero at launch): every thread of a cooperative grid meets
  /// here, once, and sees all earlier writes.
  GridBarrier,
  /// Programmatic dependent launch: lets the next kernel on the stream start launching, then waits
  /// for the one before to finish. Must precede all global accesses if `Kernel::dependentLaunch`.
  AwaitPriorKernel,
};

/// Lower case, as the printer spells it.
StringRef nameOf(Intrinsic intrinsic);

struct Call {
  Intrinsic intrinsic;
  SmallVector<Address, 1> addresses;
  SmallVector<Value, 2> values;
};

/// Ends the thread. It is then absent from later barriers and shuffles, which is an error.
struct Return {};

/// The label of the phase that follows. The emitter adds the text of the source lines.
struct Comment {
  std::string text;
  SmallVector<unsigned, 2> sourceLines;
};

struct Stmt {
  std::variant<Let, LetIndex, Assign, Copy, For, If, Call, Return, Comment> node;
  Location location;
};

/// What `--explain` and the emitted header say about a kernel. Nothing here affects what it does.
struct Description {
  /// "pointwise", "row", "column", "transpose", "matmul", ...
  std::string family;
  /// The schedule in plain words, and as `name=value` fields.
  std::string summary, fields;
  /// Why it is not one kernel with those that read its results; a sentence each.
  std::vector<std::string> notFused;
  std::vector<unsigned> sourceLines;
  /// Arithmetic that the program asks of it, and the operand type if tensor cores do it.
  Expr flops;
  std::optional<DType> tensorCoreType;
};

struct Kernel {
  /// A wish, as an array's name is; the emitter reports the symbol that it chose.
  std::string name;
  /// The Global and Parameter arrays, in the order of the kernel's first parameters.
  std::vector<ArrayPtr> parameters;
  /// The symbols that the body uses: the remaining parameters.
  std::vector<std::string> symbols;
  std::vector<ArrayPtr> shared;

  /// The number of blocks, a multiple of `cluster`. A launch of none is skipped.
  Expr grid;
  int threads = 0;
  /// Consecutive blocks form a cluster, so a block's rank in it is `blockIndex % cluster`.
  int cluster = 1;
  /// Blocks that must fit on a multiprocessor, which caps registers; 0 leaves it to the assembler.
  int minBlocks = 0;
  bool cooperative = false, dependentLaunch = false;
  /// Whether an Expr may leave 32 bits. If not, symbols are passed and indices computed as `int`;
  /// if so, symbols are 64 bits wide, as is all arithmetic whose range does not prove less enough.
  bool wideIndices = false;
  /// The built-in variables.
  Expr threadIndex, blockIndex;

  Block body;
  Description description;

  /// The shared arrays laid out in order, each at its alignment. Past 48 KiB they are dynamic.
  int64_t getSharedBytes() const;
  int64_t getDynamicSharedBytes() const;
  /// Where `array`, one of `shared`, starts in that layout.
  int64_t getSharedOffset(const Array &array) const;
};

/// Calls `visit` on each statement, parents first.
void walk(const Block &block, function_ref<void(const Stmt &)> visit);
/// Calls the visitors on every value and address that `stmt` itself holds, and on those in them.
/// Either visitor may be null.
void walkOperands(const Stmt &stmt, function_ref<void(const ValueNode &)> visitValue,
                  function_ref<void(const Address &)> visitAddress);
/// Calls `visit` on every Expr that `stmt` itself evaluates.
void walkExprs(const Stmt &stmt, function_ref<void(const Expr &)> visit);

raw_ostream &operator<<(raw_ostream &os, const Kernel &kernel);

} // namespace tcc::kir
