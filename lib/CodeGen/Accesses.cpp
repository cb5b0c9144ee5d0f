// Prints the elements of arrays, and copies between registers and memory.

#include "KernelPrinter.h"

namespace tcc::cuda {

using namespace kir;

static Code subscript(const Code &array, const Code &index) {
  return {array.text + "[" + index.text + "]"};
}

static bool inRegisters(const Address &address) { return address.array->space == Array::Register; }

std::pair<Code, Expr> KernelPrinter::holder(const Address &address) {
  Code code = {arrayNames.lookup(address.array.get())};
  for (const Expr &outer : ArrayRef<Expr>(address.index).drop_back())
    code = subscript(code, index(outer));
  const Expr &last = address.index.back();
  const int vector = usage.of(address.array).vector;
  if (vector == 0 || address.array->shape.back() <= vector)
    return {code, last};
  return {subscript(code, index(floorDiv(last, vector))), floorMod(last, vector)};
}

Code KernelPrinter::element(const Address &address) {
  if (address.index.empty())
    return {arrayNames.lookup(address.array.get())};
  auto [row, column] = holder(address);
  if (usage.hasSingleLanes(address.array))
    return row;
  if (address.array->space == Array::Global)
    return subscript(row, index(column, &plan.buffers[address.array->buffer]));
  if (!address.array->swizzled)
    return subscript(row, index(column));
  const Expr turn = floorMod(address.index[address.index.size() - 2], 8);
  if (turn == 0)
    return subscript(row, index(column));
  const int chunk = VectorBytes / byteSize(address.array->type);
  return subscript(row, invoke("swizzle<" + Twine(chunk) + ">", {index(turn), index(column)}));
}

Code KernelPrinter::pointer(const Address &address) {
  if (address.array->space == Array::Global)
    return offsetBy({arrayNames.lookup(address.array.get())}, address.index[0],
                    &plan.buffers[address.array->buffer]);
  if (!address.index.empty() && !usage.hasSingleLanes(address.array) && address.index.back() == 0 &&
      !address.array->swizzled)
    return holder(address).first;
  return prefix("&", element(address));
}

Code KernelPrinter::vectorAt(const Address &address, int width, DType type) {
  auto [row, first] = holder(address);
  const bool rounds = address.array->type != type;
  if (!rounds && usage.of(address.array).vector == width)
    return row;
  SmallVector<Code, 2> arguments = {row};
  if (first != 0)
    arguments.push_back(index(first));
  return invoke((rounds ? "narrow<" : "pack<") + storedTypeName(type) + ", " + Twine(width) + ">",
                arguments);
}

/// If the window holds either all the elements or none, the test for all.
std::optional<Code> KernelPrinter::wholeWindowTest(const Copy &copy) {
  std::optional<Code> all;
  for (const std::optional<Expr> &end : {copy.first, copy.last})
    if (end && floorMod(*end, copy.width) != 0)
      return std::nullopt;
  if (copy.first)
    all = infix(index(*copy.first), "<=", number(0));
  if (copy.last) {
    const Code before = infix(index(*copy.last), ">", number(0));
    all = all ? infix(*all, "&&", before) : before;
  }
  return all;
}

/// The helper's name after "load" or "store".
static StringRef kindOf(const Copy &copy) {
  if (copy.width * byteSize(copy.target.array->type) < 4)
    return "Elements";
  if (copy.manner != Copy::Plain)
    return copy.manner == Copy::Across ? "Across" : copy.manner == Copy::Last ? "Last" : "Once";
  return !copy.aligned ? "Unaligned" : copy.first || copy.last ? "Window" : "";
}

static bool takesWindow(const Copy &copy) {
  return copy.first || copy.last || kindOf(copy) == "Elements";
}

Code KernelPrinter::loadVector(const Copy &copy) {
  if (inRegisters(copy.source))
    return vectorAt(copy.source, copy.width, copy.target.array->type);
  const std::string width = "<" + std::to_string(copy.width) + ">";
  SmallVector<Code, 3> arguments = {pointer(copy.source)};
  if (kindOf(copy) == "Window")
    if (std::optional<Code> whole = wholeWindowTest(copy))
      return invoke("loadIf" + width, {*whole, arguments[0]});
  if (takesWindow(copy))
    arguments.append({index(copy.first.value_or(0)), index(copy.last.value_or(copy.width))});
  return invoke("load" + kindOf(copy) + width, arguments);
}

void KernelPrinter::printStore(const Copy &copy) {
  SmallVector<Code, 4> arguments = {pointer(copy.target),
                                    vectorAt(copy.source, copy.width, copy.target.array->type)};
  if (kindOf(copy) == "Window")
    if (std::optional<Code> whole = wholeWindowTest(copy)) {
      out.line("if (" + whole->text + ")");
      return out.indented([&] { statement(invoke("store", arguments)); });
    }
  if (takesWindow(copy))
    arguments.append({index(copy.first.value_or(0)), index(copy.last.value_or(copy.width))});
  statement(invoke("store" + kindOf(copy), arguments));
}

void KernelPrinter::printElementCopy(const Copy &copy) {
  const DType type = copy.target.array->type;
  const Code source = copy.manner == Copy::Once
                          ? subscript(invoke("loadOnce<1>", {pointer(copy.source)}), number(0))
                          : element(copy.source);
  const Code moved = cast(source, copy.source.array->type, type);
  const std::optional<Code> inside = wholeWindowTest(copy);
  if (!inside)
    return printWrite(copy.target, moved);
  if (inRegisters(copy.target))
    return printWrite(copy.target,
                      conditional(*inside, moved, literal(Scalar::ofInteger(type, 0))));
  out.line("if (" + inside->text + ")");
  out.indented([&] { printWrite(copy.target, moved); });
}

void KernelPrinter::print(const Copy &copy) {
  if (copy.width == 1)
    return printElementCopy(copy);
  if (!inRegisters(copy.target))
    return printStore(copy);
  // The compilers would take a word apart, and put it together again.
  const DType type = copy.target.array->type;
  if (inRegisters(copy.source) && copy.source.array->type == type &&
      copy.width * byteSize(type) == 4)
    return out.line(wordOf(copy.target).text + " = " + wordOf(copy.source).text + ";");
  auto [vector, first] = holder(copy.target);
  if (usage.of(copy.target.array).vector == copy.width)
    out.line(vector.text + " = " + loadVector(copy).text + ";");
  else
    statement(invoke("setElements", {vector, index(first), loadVector(copy)}));
}

} // namespace tcc::cuda
