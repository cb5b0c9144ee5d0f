// Numbers, as the text and the picture of a report print them.

#pragma once

#include "tcc/IR/LLVM.h"

namespace tcc::explaining {

/// Three significant digits, with no exponent and no trailing zeros.
std::string formatNumber(double value);
/// With a metric prefix on `unit`: "1.5 GB", "20.1 us".
std::string formatQuantity(double value, StringRef unit);
std::string formatPercent(double share);

} // namespace tcc::explaining
