// A fixture for kernels that are built by hand, and then verified, simulated or counted.

#pragma once

#include "tcc/Kernel/Builder.h"
#include "tcc/Simulator/Profile.h"
#include "tcc/Simulator/Simulator.h"

#include <gtest/gtest.h>

namespace tcc::kir {

class KernelTest : public testing::Test {
protected:
  using enum DType;
  using enum Intrinsic;

  KernelTest() {
    plan.source = std::make_shared<Source>(Source{"f.tx", "def f(x):\n  y = x + 1\n  return y\n"});
  }

  /// Starts another kernel, whose statements come from line 2.
  void launch(const Expr &grid, int threads, int cluster = 1) {
    finish();
    b.emplace("k", grid, threads);
    b->getKernel().cluster = cluster;
    b->setLocation({2, 1});
    thread = b->thread();
    block = b->block();
  }

  void finish() {
    if (b)
      plan.steps.emplace_back(b->finish());
    b.reset();
    layOutWorkspace(plan);
  }

  ArrayPtr tensor(StringRef name, Buffer::Role role, DType type, int64_t size) {
    plan.buffers.push_back(Buffer::dense(name.str(), role, type, {size}));
    data.emplace_back();
    if (role != Buffer::Workspace && size < 1 << 24)
      data.back().resize(size * byteSize(type));
    return b->buffer(plan.buffers.size() - 1, plan.buffers.back());
  }

  /// An input whose element `i` is `element(i)`, or `i`.
  ArrayPtr input(int64_t size, DType type = F32, function_ref<double(int)> element = nullptr) {
    ArrayPtr array = tensor("x", Buffer::Input, type, size);
    for (int i = 0; i * byteSize(type) < int(data.back().size()); ++i)
      Scalar::ofReal(type, element ? element(i) : i).store(&data.back()[i * byteSize(type)]);
    return array;
  }
  ArrayPtr result(int64_t size, DType type = F32) {
    return tensor("y", Buffer::Result, type, size);
  }
  ArrayPtr scratch(int64_t size, DType type = F32) {
    return tensor("w", Buffer::Workspace, type, size);
  }

  ArrayPtr swizzled(StringRef name, DType type, ArrayRef<int64_t> shape) {
    return b->getKernel().shared.emplace_back(
        std::make_shared<Array>(Array{.name = name.str(),
                                      .space = Array::Shared,
                                      .type = type,
                                      .shape = {shape.begin(), shape.end()},
                                      .alignment = 1024,
                                      .swizzled = true}));
  }

  static Value real(double value, DType type = F32) {
    return constant(Scalar::ofReal(type, value));
  }
  static Value flag(bool value) { return real(value, Bool); }
  static Value at(const ArrayPtr &array, const Expr &index) { return read({array, {index}}); }
  static Value less(const Expr &a, const Expr &b) { return allOf({{a, Condition::Lt, b}}); }
  static Value equal(const Expr &a, const Expr &b) { return allOf({{a, Condition::Eq, b}}); }
  /// Evaluates a value that nothing needs.
  void use(const Value &value) { b->assign({b->registers("unused", value->type, {}), {}}, value); }

  /// The fault, or nothing.
  std::string run() {
    finish();
    std::vector<void *> addresses;
    for (size_t i = 0; i < data.size(); ++i)
      addresses.push_back(data[plan.buffers[i].aliasOf.value_or(i)].data());
    return toString(simulate(plan, sizes, addresses));
  }

  static testing::AssertionResult mentions(StringRef text, ArrayRef<StringRef> parts) {
    for (StringRef part : parts)
      if (!text.contains(part))
        return testing::AssertionFailure() << "no '" << part.str() << "' in: " << text.str();
    return testing::AssertionSuccess();
  }
  testing::AssertionResult stopsWith(ArrayRef<StringRef> parts) { return mentions(run(), parts); }

  /// Runs the plan, and compares each element of `array` with `expected(i)`.
  testing::AssertionResult gives(const ArrayPtr &array, function_ref<double(int)> expected) {
    if (std::string fault = run(); !fault.empty())
      return testing::AssertionFailure() << fault;
    const auto &bytes = data[plan.buffers[array->buffer].aliasOf.value_or(array->buffer)];
    const int size = byteSize(array->type);
    for (int i = 0; i * size < int(bytes.size()); ++i)
      if (double actual = castTo(Scalar::load(array->type, &bytes[i * size]), F64).real;
          actual != expected(i))
        return testing::AssertionFailure() << i << " is " << actual << ", not " << expected(i);
    return testing::AssertionSuccess();
  }

  Counters count(int64_t effort = 10'000'000) {
    finish();
    llvm::cantFail(verify(plan));
    return llvm::cantFail(profile(plan, *plan.getKernels().back(), sizes, effort));
  }

  Plan plan;
  SizeValues sizes;
  std::optional<Builder> b;
  Expr thread, block;
  std::vector<std::vector<char>> data;
};

} // namespace tcc::kir
