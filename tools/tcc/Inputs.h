// What the `--in` options give to each parameter. Only the headers of files are read.

#pragma once

#include "TensorFile.h"

#include <variant>

namespace tcc::tool {

/// Nothing, a number, or a tensor in a file.
using Input = std::variant<std::monostate, Scalar, StoredTensor>;

struct Inputs {
  /// One for each parameter.
  std::vector<Input> values;
  /// The files that are named, with all their shards.
  std::vector<std::string> files;
};

Inputs matchInputs(ArrayRef<tcc_parameter> parameters, ArrayRef<std::string> options);

inline bool takesNumber(const tcc_parameter &parameter) {
  return parameter.kind == TCC_PARAMETER_SCALAR || parameter.kind == TCC_PARAMETER_CONSTANT;
}

/// What the annotation or -D says.
inline std::optional<DType> getDeclaredType(const tcc_parameter &parameter) {
  return parameter.dtype >= 0 ? std::optional(DType(parameter.dtype)) : std::nullopt;
}

[[noreturn]] void failUnfit(const tcc_parameter &parameter, StringRef number, DType type);

} // namespace tcc::tool
