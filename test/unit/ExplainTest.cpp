// The forms of a report, on a plan whose every name is awkward.

#include "Simulator/KernelTest.h"

#include "lib/Explain/Format.h"
#include "tcc/Explain/Explain.h"

using namespace tcc;
using namespace tcc::kir;

namespace {

class ExplainTest : public KernelTest {
protected:
  std::string print(void (*printer)(const Report &, raw_ostream &), ArrayRef<Observed> observed) {
    launch(1000, 256);
    b->getKernel().name = plan.name = "a\"\\<&\n\xff\xc3\xa9";
    b->getKernel().description.flops = 256'000;
    b->assign({result(256'000), {block * 256 + thread}}, real(1));
    finish();
    std::string text;
    llvm::raw_string_ostream os(text);
    printer(llvm::cantFail(explain(plan, sizes, observed)), os);
    return text;
  }
};

TEST_F(ExplainTest, JsonEscapesNamesAndHasNullForTheUnknown) {
  EXPECT_TRUE(
      mentions(print(printJson, {}), {"\"name\": \"a\\\"\\\\<&\xef\xbf\xbd\xef\xbf\xbd\xc3\xa9\",",
                                      "\"registers\": null,", "\"arithmetic_intensity\": 0.25,"}));
}

TEST_F(ExplainTest, TheRooflineEscapesNamesAndShowsWhatWasMeasured) {
  EXPECT_TRUE(mentions(print(printRoofline, Observed{.seconds = 2e-6}),
                       {">a&quot;\\&lt;&amp;\xef\xbf\xbd\xef\xbf\xbd\xc3\xa9 on H100",
                        "0.25 FLOP/B", "class=\"bound\"", "class=\"measured\"", "2 us"}));
}

TEST_F(ExplainTest, RegistersLimitOccupancy) {
  EXPECT_TRUE(mentions(print(printText, Observed{128, 24, 1'024'000 / 3.35e12 * 2}),
                       {"128 registers, 24 B spilled", "25%: 2 blocks an SM, limited by registers",
                        "50% of the roofline"}));
}

TEST(FormatTest, QuantitiesKeepThreeDigits) {
  using explaining::formatQuantity;
  EXPECT_EQ(formatQuantity(0, "B"), "0 B");
  EXPECT_EQ(formatQuantity(100, "B"), "100 B");
  EXPECT_EQ(formatQuantity(999'600, "B"), "1 MB");
  EXPECT_EQ(formatQuantity(4.006e-5, "s"), "40.1 us");
}

} // namespace
