// Compares results with the reference's. A sum's error follows the size of its terms, not of its
// value, so an element near zero is judged against the typical size of the whole result.

#include "Check.h"

#include "Elements.h"

#include "llvm/Support/Format.h"

#include <cmath>

namespace tcc::tool {

namespace {

struct Precision {
  double tolerance = 0, smallest = 0;
};

Precision getPrecision(DType type) {
  switch (type) {
  case DType::F8E4M3:
    return {0.13, 0x1p-9};
  case DType::F8E5M2:
    return {0.26, 0x1p-16};
  case DType::F16:
    return {3e-3, 0x1p-24};
  case DType::BF16:
    return {2e-2, 0x1p-133};
  case DType::F32:
    return {2e-5, 0x1p-149};
  case DType::F64:
    return {1e-11, 0x1p-1074};
  default:
    return {};
  }
}

/// The root mean square of the finite elements that are not zero, unless outliers inflate it.
double getTypicalSize(const Tensor &tensor) {
  std::vector<double> sizes;
  double squares = 0;
  for (int64_t i = 0, count = tensor.elementCount(); i < count; ++i) {
    if (double size = std::abs(toReal(getElement(tensor, i))); std::isfinite(size) && size != 0) {
      sizes.push_back(size);
      squares += size * size;
    }
  }
  if (sizes.empty())
    return 0;
  auto median = sizes.begin() + std::ssize(sizes) / 2;
  std::nth_element(sizes.begin(), median, sizes.end());
  return std::min(std::sqrt(squares / double(sizes.size())), 4 * *median);
}

} // namespace

double getTolerance(DType type) { return getPrecision(type).tolerance; }

bool compare(const Tensor &got, const Tensor &expected, double tolerance, raw_ostream &os) {
  bool isReal = isFloat(expected.type());
  double typical = isReal ? getTypicalSize(expected) : 0;
  double floor = tolerance > 0 ? getPrecision(expected.type()).smallest : 0;
  int64_t count = expected.elementCount(), wrong = 0, firstWrong = 0;
  double worst = 0;
  for (int64_t i = 0; i < count; ++i) {
    Scalar a = getElement(got, i), b = getElement(expected, i);
    if (a == b || (isReal && a.real == b.real))
      continue;
    double error = std::abs(a.real - b.real), scale = std::abs(b.real) + typical;
    if (isReal && std::isfinite(error) && error <= tolerance * scale + floor)
      worst = std::max(worst, error / (scale + floor / tolerance));
    else if (wrong++ == 0)
      firstWrong = i;
  }

  if (wrong != 0)
    os << "MISMATCH in " << wrong << " of " << count << " elements; at "
       << describeIndex(expected, firstWrong) << " got " << getElement(got, firstWrong)
       << ", expected " << getElement(expected, firstWrong);
  else if (worst == 0)
    os << "ok, exact";
  else
    os << llvm::format("ok, largest error %.2g of an allowed %.2g", worst, tolerance);
  os << '\n';
  return wrong == 0;
}

} // namespace tcc::tool
