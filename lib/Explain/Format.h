// Numbers and untrusted text, as the three forms of a report print them.

#pragma once

#include "tcc/IR/LLVM.h"

namespace tcc::explaining {

/// Three significant digits, with no exponent and no trailing zeros.
std::string formatNumber(double value);
/// With a metric prefix on `unit`: "1.5 GB", "20.1 us".
std::string formatQuantity(double value, StringRef unit);
std::string formatPercent(double share);

/// Valid UTF-8 with no control characters: anything else becomes U+FFFD, and a tab a space.
std::string makePrintable(StringRef text);

} // namespace tcc::explaining
