// Tables of foreign spellings, and what counts as a misspelt function. The first column of each
// table lists names with spaces between them.

#include "Advice.h"

#include "Diagnostic.h"
#include "tcc/IR/DType.h"

#include "llvm/ADT/StringExtras.h"

namespace tcc::frontend {

using Row = std::pair<StringRef, StringRef>;

static bool lists(StringRef names, StringRef name) {
  SmallVector<StringRef, 8> words;
  names.split(words, ' ');
  return llvm::is_contained(words, name);
}

static StringRef lookUp(ArrayRef<Row> table, StringRef name) {
  const Row *row = llvm::find_if(table, [&](const Row &r) { return lists(r.first, name); });
  return row == table.end() ? "" : row->second;
}

std::string adviseOnName(StringRef name) {
  static constexpr Row Spellings[] = {
      {"float32 fp32", "f32"},
      {"float16 fp16", "f16"},
      {"float64 fp64", "f64"},
      {"bfloat16", "bf16' for the type, and 'x.to(bf16)"},
      {"float8_e4m3fn", "f8e4m3"},
      {"float8_e5m2", "f8e5m2"},
      {"int8", "i8"},
      {"uint8", "u8"},
      {"int16", "i16"},
      {"uint16", "u16"},
      {"int32", "i32"},
      {"uint32", "u32"},
      {"int64", "i64"},
      {"uint64", "u64"},
      {"half", "x.to(f16)"},
      {"double", "x.to(f64)"},
      {"long", "x.to(i64)"},
      {"bool", "x.to(bool)"},
      {"type_as type", "x.to(y.dtype)"},
      {"true", "True"},
      {"false", "False"},
      {"null", "None"},
      {"newaxis", "None"},
      {"add", "a + b"},
      {"sub subtract", "a - b"},
      {"mul multiply", "a * b"},
      {"div divide true_divide", "a / b"},
      {"floor_divide", "a // b"},
      {"remainder mod", "a % b"},
      {"neg negative", "-x"},
      {"power", "a ** b"},
      {"exp10", "10 ** x"},
      {"fabs absolute", "abs(x)"},
      {"sgn", "sign(x)"},
      {"rint around", "round(x)"},
      {"expit", "sigmoid(x)"},
      {"logit", "log(x) - log1p(-x)"},
      {"softmin", "softmax(-x)"},
      {"softsign", "x / (1 + abs(x))"},
      {"logical_and", "a & b"},
      {"logical_or", "a | b"},
      {"logical_not", "~mask"},
      {"eq ne lt le gt ge", "a < b', 'a == b"},
      {"clip", "clamp(x, min, max)"},
      {"clamp_min", "clamp(x, min=...)"},
      {"clamp_max", "clamp(x, max=...)"},
      {"relu6", "clamp(x, 0, 6)"},
      {"swish", "silu(x)"},
      {"norm", "vector_norm(x, axis=...)"},
      {"normalize", "x / maximum(vector_norm(x, axis=-1, keepdims=True), 1e-12)"},
      {"mm bmm mv dot", "a @ b"},
      {"t", "x.T"},
      {"movedim", "moveaxis(x, source, destination)"},
      {"expand_dims", "unsqueeze(x, axis)"},
      {"expand_as", "expand(x, y.shape)"},
      {"view_as reshape_as", "reshape(x, y.shape)"},
      {"ravel flat", "flatten(x)"},
      {"repeat", "repeat_interleave(x, n, axis)' or 'tile(x, reps)"},
      {"concatenate hstack vstack", "concat([a, b], axis=...)"},
      {"index_select", "take(x, ids, axis)"},
      {"rand rand_like", "uniform(key, shape)"},
      {"randn randn_like", "normal(key, shape)"},
      {"multinomial", "categorical(key, log(probabilities))"},
      {"PRNGKey manual_seed", "key = random_key(seed)"},
      {"detach", "stop_gradient(x)"},
      {"dim", "x.ndim"},
      {"numel", "flatten(x).size(0)"},
      {"append extend", "items += [item]"},
  };
  static constexpr Row Remarks[] = {
      {"contiguous cuda cpu item", "TX has no need of it: leave it out"},
      {"Tensor ndarray", "a tensor's type is written 'f32[M, N]'"},
      {"self", "pass the module's weights as parameters"},
      {"print", "a function can only return values; 'tcc --run' prints them"},
      {"jvp jacfwd", "TX has no forward mode: use 'grad' or 'vjp'"},
      {"nonzero unique median", "TX does not have this operation"},
  };
  if (StringRef spelling = lookUp(Spellings, name); !spelling.empty())
    return "write '" + spelling.str() + "'";
  if (StringRef remark = lookUp(Remarks, name); !remark.empty())
    return remark.str();
  if (name.size() > 1 && name.back() == '_')
    return "no method changes a tensor in place: assign the result, or write 'x[...] = v'";
  return "";
}

/// Functions differ by a letter or two, above all at their ends and in short names: `erf` and
/// `erfc`, `sin` and `asin`, `relu` and `selu`. So this is far stricter than `suggest`.
static bool misspells(StringRef name, StringRef function) {
  auto letters = [](StringRef text) {
    std::string lower = text.lower();
    llvm::erase_value(lower, '_');
    return lower;
  };
  std::string typed = letters(name);
  const std::string meant = letters(function);
  if (typed == meant)
    return true;
  if (typed.empty() || meant.empty())
    return false;
  const size_t first =
      std::mismatch(typed.begin(), typed.end(), meant.begin(), meant.end()).first - typed.begin();
  if (StringRef(typed).edit_distance(meant, true, 1) == 1) {
    const bool isInside = first > 0 && typed.back() == meant.back();
    // A digit, or a letter more at either end, makes another function.
    const bool isLonger = typed.size() > meant.size();
    return llvm::none_of(typed + meant, llvm::isDigit) &&
           (meant.size() > 5 ? isInside || (!isLonger && (first > 0 || meant.size() > 6))
                             : meant.size() == 5 && isInside);
  }
  if (first + 1 < typed.size())
    std::swap(typed[first], typed[first + 1]);
  return typed == meant;
}

std::string suggestFunction(StringRef name, ArrayRef<StringRef> functions) {
  SmallVector<StringRef> meant;
  llvm::copy_if(functions, std::back_inserter(meant),
                [&](StringRef function) { return misspells(name, function); });
  return suggest(name, meant);
}

std::string adviseOnArgument(StringRef function, StringRef argument) {
  if (lists("var std", function) && lists("correction unbiased ddof", argument))
    return "NumPy and PyTorch default differently: write 'correction=0' to divide by N, as NumPy "
           "does, or 'correction=1' to divide by N - 1, as PyTorch does";
  if (lists("take squeeze repeat_interleave take_along_axis", function) && argument == "axis")
    return "say which axis, with 'axis=...'";
  if (function == "transpose")
    return "write 'x.T', 'transpose(x, a, b)' or 'permute(x, order)'";
  if (function == "dropout" && lists("key training", argument))
    return "write 'dropout(x, p, key)', where the key is a u32[2] parameter or 'random_key(seed)'; "
           "a p of 0 turns it off";
  if (function == "where")
    return "write 'where(condition, a, b)'";
  if (argument == "dtype")
    return "cast with '.to(type)' instead";
  if (lists("device inplace out requires_grad", argument))
    return "TX has no need of it: leave it out";
  return "";
}

void failUnknownType(StringRef name) {
  SmallVector<StringRef> types;
  for (int type = 0; type <= int(DType::F64); ++type)
    types.push_back(nameOf(DType(type)));
  std::string advice = adviseOnName(name);
  fail("unknown element type '" + name + "'",
       advice.empty() ? "the element types are " + llvm::join(types, ", ") : advice);
}

bool isModuleName(StringRef name) { return lists("torch np numpy F nn math jnp jax tl tcc", name); }

SmallVector<StringRef, 4> synonymsOf(StringRef keyword) {
  static constexpr Row Synonyms[] = {
      {"dim dims", "axis"}, {"keepdim", "keepdims"},  {"dim0 axis1", "a"},
      {"dim1 axis2", "b"},  {"dims axes", "order"},   {"size", "shape"},
      {"c", "condition"},   {"index indices", "ids"}, {"chunks repeats", "n"},
      {"tensors", "parts"}, {"fill_value", "value"},  {"end", "stop"},
      {"dim1", "axis1"},    {"dim2", "axis2"},        {"dims", "reps"},
      {"shifts", "shift"},  {"steps", "num"},         {"M", "m"},
      {"minval", "low"},    {"maxval", "high"},
  };
  SmallVector<StringRef, 4> synonyms;
  for (const Row &row : Synonyms)
    if (lists(row.first, keyword))
      synonyms.push_back(row.second);
  return synonyms;
}

} // namespace tcc::frontend
