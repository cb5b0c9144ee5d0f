// Draws a report on the roofline: operations a second against operations a byte, both logarithmic.
// A ring is where a kernel's roof puts it, and a dot below it is where it was measured.

#include "Format.h"

#include "tcc/CodeGen/Names.h"
#include "tcc/Explain/Explain.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace tcc {
namespace {

using namespace explaining;
using llvm::formatv;

constexpr int Width = 760, Left = 80, Right = 730, Top = 50, Bottom = 400, LegendTop = 465,
              LegendPitch = 20;
constexpr const char *Colours[] = {"#0072b2", "#d55e00", "#009e73",
                                   "#cc79a7", "#e69f00", "#56b4e9"};

/// Whole decades, laid over the pixels from `from` to `to`.
struct Axis {
  double from, to;
  int low = INT_MAX, high = INT_MIN;

  void include(double value) {
    low = std::min(low, int(std::floor(std::log10(value))));
    high = std::max(high, int(std::floor(std::log10(value))) + 1);
  }
  double operator()(double value) const {
    return from + (to - from) * (std::log10(value) - low) / (high - low);
  }
};

class RooflinePrinter {
public:
  RooflinePrinter(const Report &report, raw_ostream &os)
      : report(report), target(report.plan->target), os(os) {
    roofs[target.f32Flops] = "f32 units";
    roofs[target.tensorFlops16] = "16-bit tensor cores";
    for (const KernelReport &entry : report.kernels)
      roofs.try_emplace(entry.peakFlops, entry.computeRoof);

    x.include(0.1);
    for (const auto &roof : roofs) {
      x.include(3 * roof.first / target.bandwidth);
      y.include(1.5 * roof.first);
    }
    for (const KernelReport &entry : report.kernels)
      if (entry.getIntensity() > 0)
        x.include(*entry.getIntensity());
    y.include(getLeastIntensity() * target.bandwidth);
    for (const KernelReport &entry : report.kernels)
      if (std::optional<double> rate = getMeasuredRate(entry))
        y.include(*rate);
  }

  void print() {
    os << formatv(R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {0} {1}" width="{0}" )"
                  R"(height="{1}" font-family="sans-serif" font-size="12">)"
                  "\n",
                  Width, LegendTop + LegendPitch * report.kernels.size());
    os << R"(<rect width="100%" height="100%" fill="white"/>)" << '\n';
    text(Left, Top - 20, report.plan->name + " on " + target.name, R"(font-size="16")");
    printAxes();
    printRoofs();
    for (size_t i = 0; i < report.kernels.size(); ++i)
      printKernel(report.kernels[i], i);
    os << "</svg>\n";
  }

private:
  double getLeastIntensity() const { return std::pow(10, x.low); }

  /// A kernel that only moves data is drawn at the left edge.
  double getShownIntensity(const KernelReport &entry) const {
    return std::max(*entry.getIntensity(), getLeastIntensity());
  }

  double getBestRate(const KernelReport &entry) const {
    return std::min(entry.peakFlops, getShownIntensity(entry) * target.bandwidth);
  }

  std::optional<double> getMeasuredRate(const KernelReport &entry) const {
    if (!entry.getIntensity() || !(entry.observed.seconds > 0))
      return std::nullopt;
    return getBestRate(entry) * *entry.rooflineSeconds / *entry.observed.seconds;
  }

  void text(double atX, double atY, const Twine &content, StringRef style = "") {
    os << formatv(R"(<text x="{0:f1}" y="{1:f1}" {2}>)", atX, atY, style);
    llvm::printHTMLEscaped(makePrintable(content.str()), os);
    os << "</text>\n";
  }

  void line(double x1, double y1, double x2, double y2, StringRef colour) {
    os << formatv(R"(<line x1="{0:f1}" y1="{1:f1}" x2="{2:f1}" y2="{3:f1}" stroke="{4}"/>)", x1, y1,
                  x2, y2, colour)
       << '\n';
  }

  void circle(StringRef kind, double atX, double atY, StringRef colour, bool isFilled) {
    os << formatv(R"(<circle class="{0}" cx="{1:f1}" cy="{2:f1}" r="{3}" stroke="{4}" fill="{5}" )"
                  R"(stroke-width="2"/>)",
                  kind, atX, atY, isFilled ? 3 : 6, colour, isFilled ? colour : "none")
       << '\n';
  }

  void printAxes() {
    for (int decade = x.low; decade <= x.high; ++decade) {
      double value = std::pow(10, decade);
      line(x(value), Top, x(value), Bottom, "#ddd");
      text(x(value), Bottom + 16, formatNumber(value), R"(text-anchor="middle")");
    }
    for (int decade = y.low; decade <= y.high; ++decade) {
      double value = std::pow(10, decade);
      line(Left, y(value), Right, y(value), "#ddd");
      text(Left - 6, y(value) + 4, formatQuantity(value, ""), R"(text-anchor="end")");
    }
    text((Left + Right) / 2.0, Bottom + 36, "FLOP per byte of device memory",
         R"(text-anchor="middle")");
    text(-(Top + Bottom) / 2.0, 22, "FLOP/s",
         R"svg(text-anchor="middle" transform="rotate(-90)")svg");
  }

  void printRoofs() {
    const double least = getLeastIntensity(), highest = roofs.rbegin()->first;
    line(Left, y(least * target.bandwidth), x(highest / target.bandwidth), y(highest), "#333");
    text(x(3 * least) + 12, y(3 * least * target.bandwidth) + 14,
         "memory, " + formatQuantity(target.bandwidth, "B/s"));
    for (const auto &[peak, name] : roofs) {
      line(std::max<double>(Left, x(peak / target.bandwidth)), y(peak), Right, y(peak), "#333");
      text(Right - 4, y(peak) - 9, name + ", " + formatQuantity(peak, "FLOP/s"),
           R"(text-anchor="end")");
    }
  }

  void printKernel(const KernelReport &entry, size_t number) {
    const StringRef colour = Colours[number % std::size(Colours)];
    std::string legend = entry.name + ": ";
    if (!entry.getIntensity()) {
      legend += entry.rooflineSeconds ? "moves no data" : "not drawn, as its sizes are unbound";
    } else {
      const double atX = x(getShownIntensity(entry)), roofY = y(getBestRate(entry));
      circle("bound", atX, roofY, colour, false);
      legend += formatNumber(*entry.getIntensity()) + " FLOP/B, roofline " +
                formatQuantity(*entry.rooflineSeconds, "s");
      if (std::optional<double> rate = getMeasuredRate(entry)) {
        line(atX, roofY, atX, y(*rate), colour);
        circle("measured", atX, y(*rate), colour, true);
        legend += ", measured (dot) " + formatQuantity(*entry.observed.seconds, "s");
      }
    }
    const auto legendY = double(LegendTop + LegendPitch * number);
    circle("legend", Left + 6, legendY - 4, colour, false);
    text(Left + 20, legendY, legend);
  }

  const Report &report;
  const Target &target;
  raw_ostream &os;
  /// By peak.
  std::map<double, std::string> roofs;
  Axis x{Left, Right}, y{Bottom, Top};
};

} // namespace

void printRoofline(const Report &report, raw_ostream &os) { RooflinePrinter(report, os).print(); }

} // namespace tcc
