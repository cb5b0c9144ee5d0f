// Which identifiers CUDA C++ leaves to a program, and how a wish is bent into one.
//
// Functions are not reserved: where a variable hides `cos`, the emitter calls `::cos`.

#include "tcc/CodeGen/Names.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Unicode.h"

namespace tcc {

std::string makePrintable(StringRef text, StringRef substitute) {
  std::string result;
  for (const llvm::UTF8 *at = text.bytes_begin(); at != text.bytes_end();) {
    const llvm::UTF8 *next = at;
    llvm::UTF32 point = 0;
    const bool valid = llvm::convertUTF8Sequence(&next, text.bytes_end(), &point,
                                                 llvm::strictConversion) == llvm::conversionOK;
    // Nearly all text is ASCII, which needs no search of Unicode's tables.
    if (valid && (llvm::isPrint(char(*at)) || llvm::sys::unicode::isPrintable(int(point))))
      result.append(at, next);
    else
      result += *at == '\t' ? " " : substitute;
    at = valid ? next : at + 1;
  }
  return result;
}

static constexpr const char *ReservedWords =
    // C++ and its GNU dialect.
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t "
    "char32_t class compl concept const consteval constexpr constinit const_cast continue co_await "
    "co_return co_yield decltype default delete do double dynamic_cast else enum explicit export "
    "extern false float for friend goto if inline int long main mutable namespace new noexcept not "
    "not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires "
    "restrict return short signed sizeof static static_assert static_cast struct switch template "
    "this thread_local throw true try typedef typeid typename typeof union unsigned using virtual "
    "void volatile wchar_t while xor xor_eq "
    // CUDA's built-in variables.
    "threadIdx blockIdx blockDim gridDim warpSize "
    // Macros of the headers that nvcc and a launcher include, beyond those of looksLikeMacro.
    "BUFSIZ CUDAAPI CUDARTAPI EOF INFINITY MAXFLOAT NAN NFDBITS NULL NZERO SNAN SNANF SNANF32 "
    "SNANF32X SNANF64 SNANF64X SNANL WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED errno "
    "i386 linux math_errhandling stderr stdin stdout unix "
    // Those of <complex.h>, which may come before a launcher's header.
    "I complex imaginary "
    // The types and constants of the device helpers.
    "AllLanes JobTable TensorMap Vec bf16 f16 f8e4m3 f8e5m2 i16 i8 sharedMemory u16 u32 u64 u8";

/// Macros differ from platform to platform, so whole families are avoided.
static bool looksLikeMacro(StringRef name) {
  if (name.size() > 4 && name.take_front(4) == "cuda" && llvm::toUpper(name[4]) == name[4])
    return true;
  if (name.size() > 2 && name.take_front(2) == "cu" && name[2] != llvm::toLower(name[2]))
    return true;
  if (name.size() > 2 && name[1] == '_' && StringRef("LMP").contains(name[0]))
    return true;
  return name.contains('_') && name == name.upper();
}

static bool isReserved(StringRef name) {
  // Never destroyed: another thread may still be compiling while the process exits.
  static const auto *reserved = [] {
    auto *words = new llvm::StringSet<>;
    for (StringRef word : llvm::split(ReservedWords, ' '))
      words->insert(word);
    return words;
  }();
  return reserved->contains(name) || looksLikeMacro(name);
}

/// Runs of letters and digits joined by single underscores, starting with a letter.
static std::string toIdentifier(StringRef wish) {
  std::string name;
  for (char c : wish) {
    if (llvm::isAlnum(c))
      name += c;
    else if (!name.empty() && name.back() != '_')
      name += '_';
  }
  if (!name.empty() && name.back() == '_')
    name.pop_back();
  return name.empty() || llvm::isDigit(name.front()) ? "v" + name : name;
}

std::string NameScope::declare(StringRef wish) {
  auto unreserved = [](std::string name) { return isReserved(name) ? name + "_" : name; };
  const std::string base =
      anonymous ? "v" + std::to_string(declarations.size()) : toIdentifier(wish);
  const std::string stem = unreserved(base);
  const unsigned stemSuffix = nextSuffix.lookup(stem);
  std::string name = stem;
  while (contains(name))
    name = unreserved(base + (llvm::isDigit(base.back()) ? "_" : "") +
                      std::to_string(nextSuffix[stem]++));
  nextSuffix[name] = 2;
  declarations.push_back({name, stem, stemSuffix});
  return name;
}

void NameScope::nested(function_ref<void()> body) {
  const size_t outer = declarations.size();
  body();
  for (; declarations.size() > outer; declarations.pop_back()) {
    const Declaration &last = declarations.back();
    nextSuffix[last.stem] = last.stemSuffix;
    nextSuffix.erase(last.name);
  }
}

} // namespace tcc
