// Numbers and untrusted text in reports.

#include "Format.h"

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Format.h"

#include <cmath>

namespace tcc::explaining {

std::string formatNumber(double value) {
  int decimals = value > 0 ? std::clamp(2 - int(std::floor(std::log10(value))), 0, 9) : 0;
  std::string text = printed(llvm::format("%.*f", decimals, value));
  return decimals ? StringRef(text).rtrim('0').rtrim('.').str() : text;
}

std::string formatQuantity(double value, StringRef unit) {
  constexpr const char *Prefixes[] = {"p", "n", "u", "m", "", "k", "M", "G", "T", "P", "E"};
  constexpr int One = 4, Last = std::size(Prefixes) - 1;
  // What would round to 1000 takes the next prefix.
  int power = value > 0 ? int(std::floor(std::log10(value / 0.9995) / 3)) : 0;
  power = std::clamp(power, -One, Last - One);
  return (formatNumber(value / std::pow(1000, power)) + " " + Prefixes[One + power] + unit).str();
}

std::string formatPercent(double share) { return formatNumber(100 * share) + "%"; }

std::string makePrintable(StringRef text) {
  std::string result;
  for (const llvm::UTF8 *next = text.bytes_begin(); next != text.bytes_end();) {
    const llvm::UTF8 *start = next;
    llvm::UTF32 point = 0;
    bool isValid = llvm::convertUTF8Sequence(&next, text.bytes_end(), &point,
                                             llvm::strictConversion) == llvm::conversionOK;
    if (!isValid)
      next = start + 1;
    bool isControl = point < 0x20 || (point >= 0x7f && point < 0xa0);
    if (isValid && !isControl && point != 0xfffe && point != 0xffff)
      result.append(start, next);
    else
      result += point == '\t' ? " " : "\xef\xbf\xbd";
  }
  return result;
}

} // namespace tcc::explaining
