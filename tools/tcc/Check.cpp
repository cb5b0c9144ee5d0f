// Compares results with the reference's, element by element.

#include "Check.h"

#include "Elements.h"
#include "tcc/Interpreter/Tolerance.h"

#include "llvm/Support/Format.h"

#include <cmath>

namespace tcc::tool {

bool compare(const Tensor &got, const Tensor &expected, double tolerance, raw_ostream &os) {
  const Tolerance allowed(expected.type(), getBytes(expected), tolerance);
  int64_t count = expected.elementCount(), wrong = 0, firstWrong = 0;
  double worst = 0;
  bool isAllNaN = count != 0 && isFloat(expected.type());
  for (int64_t i = 0; i < count; ++i) {
    isAllNaN = isAllNaN && std::isnan(getElement(expected, i).real);
    if (std::optional<double> error = allowed.measure(getElement(got, i), getElement(expected, i)))
      worst = std::max(worst, *error);
    else if (wrong++ == 0)
      firstWrong = i;
  }

  if (wrong != 0)
    os << "MISMATCH in " << wrong << " of " << count << " elements; at "
       << describeIndex(expected, firstWrong) << " got " << getElement(got, firstWrong)
       << ", expected " << getElement(expected, firstWrong);
  else if (isAllNaN)
    os << "both are NaN throughout, so nothing was compared; are the indices in range?";
  else if (worst == 0)
    os << "ok, exact";
  else
    os << llvm::format("ok, largest error %.2g of an allowed %.2g", worst, tolerance);
  os << '\n';
  return wrong == 0;
}

} // namespace tcc::tool
