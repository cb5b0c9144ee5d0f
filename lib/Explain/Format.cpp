// Numbers in reports.

#include "Format.h"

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

} // namespace tcc::explaining
