// From TX source to a graph. An error's message is the whole diagnostic, caret and notes included.

#pragma once

#include "tcc/Frontend/NumberProgram.h"
#include "tcc/IR/Graph.h"

namespace tcc {

/// A parsed file and its entry. Immutable, so threads may share it.
class Program;

struct Parameter {
  enum Kind : uint8_t {
    Tensor,
    /// A run-time scalar of `type`.
    RuntimeScalar,
    /// An `int` or a `bool`, fixed at compile time.
    Constant,
    /// Not annotated: a tensor if it is given one, else a number.
    Any,
  };
  std::string name;
  Kind kind;
  /// The element type, unless it is a type variable or not annotated.
  std::optional<DType> type;
  std::string typeVariable;
  /// As Bool, I64 or F64.
  std::optional<Scalar> defaultValue;
  /// Whether it has a default of any kind, `None` and strings included.
  bool hasDefault = false;
};

struct TensorType {
  DType type;
  SmallVector<int64_t, 4> shape;
};

/// All that is known of a call.
struct Bindings {
  /// Values of symbols. With those that `tensors` bind, they become the graph's examples.
  SizeValues sizes;
  std::map<std::string, DType, std::less<>> types;
  /// Values of constant parameters, and of `Any` parameters that are no tensors.
  std::map<std::string, Scalar, std::less<>> constants;
  /// Those of `constants` that the next call may change. Each is an I64 or an F64.
  std::vector<std::string> varying;
  /// The extents of `...`. They become the examples of symbols named `batch0`, `batch1`, ...
  std::optional<SmallVector<int64_t, 4>> batch;
  /// Real arguments, by parameter name.
  std::map<std::string, TensorType, std::less<>> tensors;
  /// Takes only types and ranks from `tensors`, so that the graph is right for all their sizes.
  bool ignoreTensorSizes = false;
};

/// Parses `source`. An empty `entry` means the last `def`.
Expected<std::shared_ptr<const Program>> parse(Source source, StringRef entry = "");

StringRef getEntryName(const Program &program);
ArrayRef<Parameter> getParameters(const Program &program);

/// Records `-D name=value`: a symbol, a type variable, a constant parameter or `batch=2,3`.
llvm::Error define(const Program &program, StringRef name, StringRef value, Bindings &bindings);

/// Inlines and types the entry. Every size in the graph is symbolic, with an example where
/// `bindings` gives one, and whatever was decided from an example is guarded. Its buffers are
/// contiguous and aligned. With `numbers`, the graph may serve other values of `bindings.varying`.
Expected<Graph> elaborate(const Program &program, const Bindings &bindings,
                          NumberProgram *numbers = nullptr);

} // namespace tcc
