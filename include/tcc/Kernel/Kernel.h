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

#include <map>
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
  /// Of a Shared array: the 16-byte chunk `c` of row `r` (the last index but one) is stored at
  /// chunk `c ^ r % 8`. Rows are then 128 bytes with no padding, come in multiples of 8, and the
  /// alignment is 1024. Only the banks change: an index means the same element to every access.
  bool swizzled = false;

  /// Of a Shared array, padding included.
  int64_t getBytes() const;
};
using ArrayPtr = std::shared_ptr<const Array>;

struct Address {
  Address() = default;
  Address(ArrayPtr array, ArrayRef<Expr> index) : array(std::move(array)), index(index.vec()) {}

  ArrayPtr array;
  std::vector<Expr> index;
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
  Op op = Op::Add;
  /// Of an F32 Apply: the GPU's approximate instruction will do. Infinities, NaN and the whole
  /// range of operands still work; only Exp2 may flush a subnormal result to zero, and Rsqrt a
  /// subnormal operand.
  bool approximate = false;
  std::vector<Value> operands;
  Scalar constant;
  Expr expr;
  /// Apart, since few values have one.
  std::unique_ptr<const Condition> condition;
  Address address;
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
/// may be stored to a narrow float, which rounds them as a Cast does. Both sides may be registers.
struct Copy {
  Address target, source;
  int width;
  /// Whether the memory address is known to be a multiple of min(16, the bytes moved). If not, the
  /// copy looks at the address and uses the widest accesses that it allows. Always true of Shared.
  bool aligned = true;
  /// If given, only the elements `e` with `first <= e` and `e < last` are touched in memory; a load
  /// gives zero for the others. Either may lie far outside [0, width]. Global memory only.
  std::optional<Expr> first, last;

  /// Ways to load from Global memory that give the same values.
  enum Manner : uint8_t {
    Plain,
    /// Aligned, whole, and 4 bytes or more. It leaves the L1 cache to data that is read again, and
    /// the assembler cannot put it off past a WarpBarrier, as it does a read-only load.
    Once,
    /// The same, and the L2 cache drops it first.
    Last,
    /// Unaligned, 16 bytes, in a 16-byte aligned buffer. Where `first <= 0` and `last` is
    /// `2 * width` or more, it reads the two aligned vectors that it lies across, with no branch.
    Across,
  };
  Manner manner = Plain;
};

/// `for (variable = begin; variable < end; variable += step)`. Threads may differ in the bounds.
struct For {
  Expr variable, begin, end, step;
  /// Unrolled in full; the bounds are then constants.
  bool unrolled = false;
  Block body;
  /// Whether the CUDA compiler may unroll it as it likes.
  bool mayUnroll = false;
};

struct If {
  Value condition;
  Block body, otherwise;
};

/// The hardware's operations. Each has one device helper and one simulator function.
enum class Intrinsic : uint8_t {
  /// Every thread of the block meets here.
  BlockBarrier,
  /// The halves of a barrier among all threads of the cluster, which alternate. Start tells the
  /// other blocks that this one exists, and of its BarrierInits; it orders no other access.
  ClusterStart,
  ClusterWait,
  /// (Shared address, barrier; value, rank): `st.async`. Starts to write an element of 4 or 8 bytes
  /// in the cluster's block `rank`, which must be known to have started and must not have ended.
  /// The bytes then count at that block's barrier, as a TensorLoad's do.
  ClusterStore,
  /// (Global or Shared address; value): adds to an element of 4 or 8 bytes atomically.
  AtomicAdd,
  /// (Global address of an I32 that was zero at launch): every thread of a cooperative grid meets
  /// here, once, and sees all earlier writes.
  GridBarrier,
  /// (Register address of an I32, Global address of an I64 that was zero at launch): sets the first
  /// to how many threads came here before.
  TakeTicket,
  /// (Global address of two I64s that were zero at launch, Register address): makes the element
  /// known
  /// to the whole grid, once. It orders no other access.
  Publish,
  /// (Register address, Global address): waits for the value that is published there. Whoever
  /// publishes it must have taken an earlier ticket, or it may never run.
  AwaitPublished,
  /// Programmatic dependent launch: lets the next kernel on the stream start launching, then waits
  /// for the one before to finish. Must precede all global accesses if `Kernel::dependentLaunch`,
  /// but for reads of inputs that the plan never writes, once the caller's work is known to be
  /// over.
  AwaitPriorKernel,
  /// The same in the other order. So all later kernels know that the caller's work is over, as they
  /// do after a kernel whose launch is not dependent.
  AwaitCaller,
  /// All 32 lanes meet here, which orders their accesses to shared memory.
  WarpBarrier,
  /// (Register address of a Bool): all 32 lanes set it to whether it is true in any of them.
  WarpAny,
  /// (Register address of a vector of narrow elements): changes nothing, but hides that from the
  /// assembler, which would otherwise keep the elements unpacked from one use to the next.
  KeepPacked,
  /// (Register address of an F32): changes nothing, but frees the assembler to give the values
  /// before and after it different registers.
  Detach,
  /// Changes nothing, but makes the assembler issue the loads above it before it waits for any.
  IssueLoads,
  /// (Global address): starts to bring the element's line into the L2 cache. No effect on results.
  Prefetch,
  /// (Register addresses of two F16s or BF16s at an even index, and of an integer for each; a shift
  /// for each, MASK below 256, FLIP, addend, scale): each float gets the bits
  /// `integer >> shift & MASK ^ FLIP`, then has the addend added and is scaled, in its own type.
  UnpackPair,

  // Below, a *run* is the bytes that start at an address, within the last axis and aligned to
  // their size (at most to 16), and a *word* is 4 bytes of a Register run. A value in CAPITALS is
  // a Constant. Values are I32 unless said. A lane is `4 * g + q`. E is the number of operand
  // elements in a word.

  /// (Shared address, Global address; BYTES, valid): `cp.async`, sm_80. Starts to fill a run of
  /// 4, 8 or 16 bytes with the first `valid` bytes (0 to BYTES, whole elements) of the global run,
  /// then zeros. With `valid` 0 the global address may be anything.
  AsyncCopy,
  /// Closes the group of this thread's AsyncCopies since the last commit; it may be empty.
  AsyncCommit,
  /// (; PENDING): all but this thread's PENDING latest groups are complete, as if it wrote them
  /// here. Until then nobody may touch their targets.
  AsyncWait,

  /// (Register address, Shared address; TRANSPOSED as Bool): `ldmatrix.x4`, by a whole warp. The
  /// 16-byte Shared run of lane `8 * j + r` is row `r` of matrix `j`. Word `j` of the 16-byte
  /// Register run gets word `q` of row `g` of matrix `j`; or, if TRANSPOSED (16-bit elements),
  /// element `g` of its rows `2 * q` and `2 * q + 1`.
  LoadMatrices,
  /// (Shared address, Register address): `stmatrix.x4`, sm_90, the inverse of an untransposed
  /// LoadMatrices. The registers are 8 F32s, rounded to the array's 16-bit float type.
  StoreMatrices,
  /// (Register addresses d, a, b): `mma.sync`, sm_80 (sm_89 for f8), by a whole warp:
  /// D[16][8] += A[16][8E] * B[8][8E]^T. Element `i` of the 4 in `d` (F32, or I32 for I8 and U8
  /// operands) is D[g + i / 2 * 8][2 * q + i % 2]. Word `j` of the 4 in `a` starts at
  /// A[g + j % 2 * 8][(q + j / 2 * 4) * E], and word `j` of the 2 in `b` at B[g][(q + j * 4) * E].
  /// A and B have one type. F32 operands are rounded to TF32, ties away from zero. On sm_89
  /// a sum of f8 products, with `d`, keeps only 14 bits.
  Mma,

  /// (barrier; count): an `mbarrier`, sm_90, is an element of a Shared I64 array. Its phase, 0 at
  /// first, ends when `count` arrivals and all expected bytes are in. A block or cluster barrier
  /// must come between this and any other thread's use.
  BarrierInit,
  /// (barrier; [rank]): one arrival, which releases this thread's earlier accesses. With a rank,
  /// at that block of the cluster, which must not have ended.
  BarrierArrive,
  /// (barrier; bytes): expects `bytes` more in this phase, then arrives. The bytes may come first.
  BarrierExpect,
  /// (barrier): one arrival, once all this thread's AsyncCopies so far are complete. It releases
  /// those alone, and the thread does not wait.
  BarrierArriveAfterCopies,
  /// (barrier; parity): waits until the current phase's parity differs from `parity` (so 1 passes
  /// at once on a new barrier), and acquires what the ended phases released.
  BarrierWait,
  /// (Shared address, barrier; MAP, blocks, coordinates...): TMA, sm_90. Starts to copy the box of
  /// `Kernel::tensorMaps[MAP]` at the coordinates (outermost first) to consecutive rows of a
  /// swizzled array, from column 0 of a row that is a multiple of 8. What lies outside the tensor
  /// is zero. The whole box's bytes then count at the barrier; nobody may touch the rows before
  /// that phase ends. `blocks` is the Constant 0 for this block alone, or a mask of the cluster's
  /// ranks that each get the rows, and the bytes at their own barrier.
  /// F32 elements are rounded to TF32 on the way, ties to even.
  /// If the map has slides, the coordinates are where the first window starts, and a tap for each
  /// slide follows them. Each row is then that tap of the next window.
  TensorLoad,
  /// `fence.proxy.async`, sm_90. No barrier orders a TensorLoad after a thread's own accesses to
  /// its rows, unless this comes between those and the barrier. A WarpgroupMma reads what a thread
  /// wrote or copied only if the writer fences before the barrier, or the reader after it.
  ProxyFence,

  /// (Register address d, Shared addresses a, b; N, A_TRANSPOSED, B_TRANSPOSED, accumulate; the
  /// last three Bool): `wgmma`, sm_90a, by the 4 whole warps of a warpgroup. Starts
  /// D[64][N] = A[64][8E] * B[N][8E]^T (+ D if `accumulate`), with types as for Mma. In warp `w`
  /// of the four, element `i` of the N / 2 in `d` is
  /// D[16 * w + g + i / 2 % 2 * 8][i / 4 * 8 + 2 * q + i % 2]. The operands are swizzled arrays.
  /// For the address [..., p, r, c], where `r` is a multiple of 8, element [i][k] is at
  /// [..., p, r + i, c + k]; or, if transposed (16-bit elements, c = 0), at
  /// [..., p + i / 64, r + k, i % 64]. `a` may instead be the registers that an Mma takes for the
  /// warp's 16 rows, which are then treated as accumulators are below.
  WarpgroupMma,
  /// ([Register addresses of arrays that were just computed]): must come between other accesses to
  /// accumulators and a WarpgroupMma on them, and before the first one.
  WarpgroupFence,
  /// Closes the group of WarpgroupMmas since the last commit.
  WarpgroupCommit,
  /// ([Register address of the accumulators, if they are read next]; PENDING): all but this warp's
  /// PENDING latest groups are complete, for all its lanes. Until then nobody may write their
  /// operands, and only another WarpgroupMma may touch their accumulators.
  WarpgroupWait,
  /// (; COUNT): `setmaxnreg`, sm_90a, by a whole warpgroup, which gives up or takes registers to
  /// have COUNT a thread. No effect on results.
  ReleaseRegisters,
  AcquireRegisters,
};

/// Lower case, as the printer spells it.
StringRef nameOf(Intrinsic intrinsic);
/// Whether it is issued by whole warpgroups, and exists only on sm_90a.
bool needsWarpgroups(Intrinsic intrinsic);

struct Call {
  Intrinsic intrinsic;
  std::vector<Address> addresses;
  std::vector<Value> values;
};

/// Ends the thread. It is then absent from later barriers and shuffles, which is an error.
struct Return {};

/// The label of the phase that follows. The emitter adds the text of the source lines.
struct Comment {
  std::string text;
  std::vector<unsigned> sourceLines;
};

struct Stmt {
  std::variant<Let, LetIndex, Assign, Copy, For, If, Call, Return, Comment> node;
  Location location;
};
// A plan may hold millions of statements, so they have no SmallVectors. Those take room, and their
// moves may throw, which makes a Block that grows copy all that is nested in it.
static_assert(std::is_nothrow_move_constructible_v<Stmt>);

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
  /// For each buffer that it loads, a bound on the number of distinct elements.
  std::map<unsigned, Expr> loadedElements;
};

/// A strided tensor in global memory, described to the copy engine. The host encodes it for each
/// launch (128-byte swizzle, zero fill). Its Exprs use only the plan's symbols.
struct TensorMap {
  std::string name;
  /// The first element, 16-byte aligned, in one of the kernel's Global parameters. Its type is F32,
  /// or of 1 or 2 bytes.
  Address origin;
  /// Two to five axes, outermost first, none empty. Strides are in elements: the last is 1 and the
  /// others are positive multiples of 16 bytes.
  Shape shape, strides;
  /// What one TensorLoad moves: 128 bytes of the last axis, up to 256 of the one before, 1 of
  /// others.
  SmallVector<int64_t, 4> box;
  /// For the mode `im2col`: one for each axis but the first and the last.
  SmallVector<Slide, 3> slides;
};

/// Independent jobs that share a launch. Each has a range of the blocks, and runs the body as if it
/// were launched alone, with its own buffers in the place of the parameters' and its own `size`.
///
/// The kernel's first parameter is then a table with a row for each job: its first block as an
/// `int`, its size as the symbols are passed, and its addresses.
struct Jobs {
  struct Job {
    /// One for each of the kernel's parameters.
    std::vector<unsigned> buffers;
    Expr size, blocks;
  };
  std::vector<Job> list;
  /// The symbol that stands for a job's size. It is not among the kernel's `symbols`.
  std::string size;
  /// For each parameter: which address of a row it is, unless it is the same for all jobs and is
  /// passed as usual. A result that is written in place has its input's.
  std::vector<std::optional<unsigned>> columns;
  /// For each address of a row, the first parameter that it is.
  std::vector<unsigned> owners;

  bool isInTable(size_t parameter) const { return !list.empty() && columns[parameter]; }
};

struct Kernel {
  /// A wish, as an array's name is; the emitter reports the symbol that it chose.
  std::string name;
  /// The Global and Parameter arrays, in the order of the kernel's first parameters.
  std::vector<ArrayPtr> parameters;
  /// The symbols that the body uses: the next parameters.
  std::vector<std::string> symbols;
  /// The last parameters, each a `CUtensorMap` by value.
  std::vector<TensorMap> tensorMaps;
  std::vector<ArrayPtr> shared;
  Jobs jobs;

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

  /// Those of its parameters, or of all its jobs.
  SmallVector<unsigned> getBuffers() const;
  /// The shared arrays laid out in order, each at its alignment. Past 48 KiB they are dynamic.
  int64_t getSharedBytes() const;
  int64_t getDynamicSharedBytes() const;
  /// Where `array`, one of `shared`, starts in that layout.
  int64_t getSharedOffset(const Array &array) const;
};

/// Where `stmt` writes, if it is an Assign, a Copy or a Call that writes at all.
const Address *getTarget(const Stmt &stmt);

/// Calls `visit` on each statement, parents first.
void walk(ArrayRef<Stmt> block, function_ref<void(const Stmt &)> visit);
/// Calls the visitors on every value and address that `stmt` itself holds, and on those in them.
/// Either visitor may be null.
void walkOperands(const Stmt &stmt, function_ref<void(const ValueNode &)> visitValue,
                  function_ref<void(const Address &)> visitAddress);
/// Calls `visit` on every Expr that `stmt` itself evaluates.
void walkExprs(const Stmt &stmt, function_ref<void(const Expr &)> visit);

raw_ostream &operator<<(raw_ostream &os, const Kernel &kernel);

} // namespace tcc::kir
