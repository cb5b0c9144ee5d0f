// Prints the hardware's operations, each as one call of a device helper.

#include "KernelPrinter.h"

#include "llvm/ADT/StringExtras.h"

namespace tcc::cuda {

using namespace kir;

namespace {

int64_t constantAt(const Call &call, unsigned i) { return call.values[i]->constant.integer; }

/// An operand type as the tensor cores' instructions spell it.
std::string ptxName(DType type) {
  switch (type) {
  case DType::I8:
    return "s8";
  case DType::F8E4M3:
    return "e4m3";
  case DType::F8E5M2:
    return "e5m2";
  case DType::F32:
    return "tf32";
  default:
    return nameOf(type);
  }
}

/// `item(0), item(1), ...`, with `lineBreak` after each `perLine` of them.
std::string listOf(int count, int perLine, StringRef lineBreak,
                   function_ref<std::string(int)> item) {
  std::string text;
  for (int i = 0; i < count; ++i)
    text += (i == 0 ? "" : i % perLine == 0 ? "," + lineBreak.str() : ", ") + item(i);
  return text;
}

std::string operand(int position) { return "%" + std::to_string(position); }

/// What `mma` and `wgmma` have in common, for `count` accumulators a thread.
Helpers::Holes multiplyHoles(DType type, int count) {
  const bool real = isFloat(type);
  auto output = [&](int i) {
    return (real ? "\"+f\"(d[" : "\"+r\"(d[") + std::to_string(i) + "])";
  };
  return {{"sum", real ? "float" : "int"},
          {"k", std::to_string(32 / byteSize(type))},
          {"types", (real ? "f32." : "s32.") + ptxName(type) + "." + ptxName(type)},
          {"outputs", listOf(count, 6, "\n                 ", output)}};
}

} // namespace

Code KernelPrinter::words(const Address &address) {
  auto [vector, first] = holder(address);
  return offsetBy({vector.text + ".words"}, floorDiv(first * byteSize(address.array->type), 4));
}

Code KernelPrinter::wordOf(const Address &address) {
  auto [vector, position] = holder(address);
  return {vector.text + ".words[" +
          index(floorDiv(position * byteSize(address.array->type), 4)).text + "]"};
}

Code KernelPrinter::mma(const Call &call) {
  const DType type = call.addresses[1].array->type;
  Helpers::Holes holes = multiplyHoles(type, 4);
  holes["name"] = "mma_" + ptxName(type);
  holes["types"] += isFloat(type) ? ".f32" : ".s32";
  const bool rounds = type == DType::F32;
  holes["inputs"] = listOf(6, rounds ? 3 : 6, "\n                 ", [&](int i) {
    const std::string word = (i < 4 ? "a[" : "b[") + std::to_string(i % 4) + "]";
    return "\"r\"(" + (rounds ? invoke("toTf32", {{word}}).text : word) + ")";
  });
  helpers.instantiate("mma", holes);
  return invoke(holes["name"],
                {pointer(call.addresses[0]), words(call.addresses[1]), words(call.addresses[2])});
}

Code KernelPrinter::warpgroupMma(const Call &call) {
  const DType type = call.addresses[1].array->type;
  const int count = constantAt(call, 0) / 2;
  const bool transposed[] = {constantAt(call, 1) != 0, constantAt(call, 2) != 0};
  Helpers::Holes holes = multiplyHoles(type, count);
  holes["n"] = std::to_string(2 * count);
  const bool held = call.addresses[1].array->space == Array::Register;
  const int leftOperands = held ? 4 : 1;
  holes["name"] = "wgmma_n" + holes["n"] + "_" + ptxName(type) + (held ? "_ra" : "") +
                  (transposed[0] ? "_ta" : "") + (transposed[1] ? "_tb" : "");
  holes["registers"] = '"' + listOf(count, 12, " \"\n               \"", operand) + '"';
  const std::string left = listOf(leftOperands, 4, "", [&](int i) { return operand(count + i); });
  holes["operands"] = (held ? "{" + left + "}" : left) + ", " + operand(count + leftOperands);
  holes["accumulate"] = operand(count + leftOperands + 1);
  holes["left"] = held ? "const unsigned *a" : "unsigned long long a";
  holes["inputs"] = held ? R"x("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))x" : R"x("l"(a))x";
  holes["modifiers"] = isFloat(type) ? ", 1, 1" : "";
  if (byteSize(type) == 2)
    for (bool flag : llvm::drop_begin(transposed, held))
      holes["modifiers"] += flag ? ", 1" : ", 0";
  helpers.instantiate("wgmma", holes);

  auto describe = [&](unsigned i) {
    const Address &address = call.addresses[1 + i];
    const Shape shape(address.array->shape.begin(), address.array->shape.end());
    const Expr chunks = floorDiv(flatten(address.index, shape) * byteSize(type), VectorBytes);
    SmallVector<Code, 3> arguments = {{arrayNames.lookup(address.array.get())}, index(chunks)};
    if (transposed[i])
      arguments.push_back(number(address.array->shape[address.array->shape.size() - 2] * 128));
    return invoke("describeMatrix", arguments);
  };
  return invoke(holes["name"],
                {pointer(call.addresses[0]), held ? words(call.addresses[1]) : describe(0),
                 describe(1), value(call.values[3])});
}

Code KernelPrinter::tensorLoad(const Call &call) {
  const int taps = kernel.tensorMaps[constantAt(call, 0)].slides.size();
  const int rank = call.values.size() - 2 - taps;
  const bool multicast = call.values[1]->kind != ValueNode::Constant || constantAt(call, 1) != 0;
  auto list = [](int count, function_ref<std::string(int)> item) {
    return listOf(count, count, "", item);
  };
  auto nameOf = [&](int i) {
    return i < rank ? "i" + std::to_string(i) : "tap" + std::to_string(i - rank + 1);
  };
  Helpers::Holes holes = {
      {"name", (taps ? "window" : "tensor") + std::string(multicast ? "Multicast" : "Load") +
                   std::to_string(rank) + "d"},
      {"what", taps ? "one tap of consecutive windows" : "a box of a tensor"},
      {"rank", std::to_string(rank)},
      {"parameters",
       list(rank + taps, [&](int i) { return (i < rank ? "int " : "short ") + nameOf(i); })},
      {"inputs", list(rank + taps,
                      [&](int i) { return (i < rank ? "\"r\"(" : "\"h\"(") + nameOf(i) + ")"; })},
      // The instruction takes the innermost coordinate first.
      {"coordinates", list(rank, [&](int i) { return operand(2 + rank - i); })},
      {"mode", std::string(taps ? ".im2col" : "") + (multicast ? ".multicast::cluster" : "")},
      {"more",
       (taps ? ", {" + list(taps, [&](int i) { return operand(2 + rank + taps - i); }) + "}" : "") +
           (multicast ? ", " + operand(3 + rank + taps) : "")}};
  SmallVector<Code> arguments = {pointer(call.addresses[0]),
                                 pointer(call.addresses[1]),
                                 {tensorMapNames[constantAt(call, 0)]}};
  for (const Value &coordinate : llvm::drop_begin(call.values, 2))
    arguments.push_back(value(coordinate));
  if (multicast) {
    holes["parameters"] += ", unsigned short blocks";
    holes["inputs"] += ", \"h\"(blocks)";
    arguments.push_back(value(call.values[1]));
  }
  helpers.instantiate("tensorLoad", holes);
  return invoke(holes["name"], arguments);
}

void KernelPrinter::print(const Call &call) {
  // Most helpers take the addresses and then the values, a leading constant as a template argument.
  auto plain = [&](StringRef helper, bool templated = false) {
    SmallVector<Code> arguments;
    for (const Address &address : call.addresses)
      arguments.push_back(pointer(address));
    for (const Value &operand : llvm::drop_begin(call.values, templated))
      arguments.push_back(value(operand));
    statement(templated ? invoke(helper + "<" + Twine(constantAt(call, 0)) + ">", arguments)
                        : invoke(helper, arguments));
  };
  auto settle = [&] {
    for (const Address &address : call.addresses)
      statement(invoke("settle", {{arrayNames.lookup(address.array.get())}}));
  };
  switch (call.intrinsic) {
  case Intrinsic::BlockBarrier:
    return plain("__syncthreads");
  case Intrinsic::WarpBarrier:
    return plain("__syncwarp");
  case Intrinsic::WarpAny:
    helpers.use("AllLanes");
    return printWrite(call.addresses[0],
                      invoke("__any_sync", {{"AllLanes"}, element(call.addresses[0])}));
  case Intrinsic::KeepPacked:
    return statement(invoke("keepPacked", {holder(call.addresses[0]).first}));
  case Intrinsic::Detach:
    return statement(invoke("detach", {element(call.addresses[0])}));
  case Intrinsic::IssueLoads:
    return plain("issueLoads");
  case Intrinsic::Prefetch:
    return plain("prefetch");
  case Intrinsic::UnpackPair: {
    SmallVector<Code> arguments;
    for (const int i : {0, 1}) {
      const Address &source = call.addresses[1 + i];
      const Code shift = value(call.values[i]);
      if (usage.of(source.array).vector == 0) {
        arguments.append({element(source), shift});
        continue;
      }
      const Expr place = holder(source).second * (8 * byteSize(source.array->type));
      arguments.append({wordOf(source), infix(index(floorMod(place, 32)), "+", shift)});
    }
    for (const Value &operand : llvm::drop_begin(call.values, 2))
      arguments.push_back(value(operand));
    return out.line(wordOf(call.addresses[0]).text + " = " + invoke("unpackPair", arguments).text +
                    ";");
  }
  case Intrinsic::ClusterStart:
    return plain("clusterStart");
  case Intrinsic::ClusterWait:
    return plain("clusterWait");
  case Intrinsic::ClusterStore:
    return plain("sendTo");
  case Intrinsic::AtomicAdd:
    return plain(call.values[0]->type == DType::I64 ? "atomicAddLong" : "atomicAdd");
  case Intrinsic::GridBarrier:
    return plain("gridBarrier");
  case Intrinsic::TakeTicket:
    return statement(
        invoke("takeTicket", {element(call.addresses[0]), pointer(call.addresses[1])}));
  case Intrinsic::Publish:
    return statement(invoke("publish", {pointer(call.addresses[0]), element(call.addresses[1])}));
  case Intrinsic::AwaitPublished:
    return statement(
        invoke("awaitPublished", {element(call.addresses[0]), pointer(call.addresses[1])}));
  case Intrinsic::AwaitPriorKernel:
    return plain("awaitPriorKernel");
  case Intrinsic::AwaitCaller:
    return plain("awaitCaller");
  case Intrinsic::AsyncCopy:
    return plain("asyncCopy", true);
  case Intrinsic::AsyncCommit:
    return plain("asyncCommit");
  case Intrinsic::AsyncWait:
    return plain("asyncWait", true);
  case Intrinsic::LoadMatrices: {
    const bool transposed = constantAt(call, 0) != 0;
    const std::string name = transposed ? "loadMatricesTransposed" : "loadMatrices";
    helpers.instantiate("loadMatrices",
                        {{"name", name}, {"transpose", transposed ? ".trans" : ""}});
    return statement(invoke(name, {words(call.addresses[0]), pointer(call.addresses[1])}));
  }
  case Intrinsic::StoreMatrices:
    return statement(
        invoke("storeMatrices", {pointer(call.addresses[0]),
                                 vectorAt(call.addresses[1], 8, call.addresses[0].array->type)}));
  case Intrinsic::Mma:
    return statement(mma(call));
  case Intrinsic::BarrierInit:
    return plain("barrierInit");
  case Intrinsic::BarrierArrive:
    return plain(call.values.empty() ? "barrierArrive" : "barrierArriveAt");
  case Intrinsic::BarrierExpect:
    return plain("barrierExpect");
  case Intrinsic::BarrierArriveAfterCopies:
    return plain("barrierArriveAfterCopies");
  case Intrinsic::BarrierWait:
    return plain("barrierWait");
  case Intrinsic::TensorLoad:
    return statement(tensorLoad(call));
  case Intrinsic::ProxyFence:
    return plain("proxyFence");
  case Intrinsic::WarpgroupMma:
    return statement(warpgroupMma(call));
  case Intrinsic::WarpgroupFence:
    settle();
    return statement(invoke("warpgroupFence"));
  case Intrinsic::WarpgroupCommit:
    return plain("warpgroupCommit");
  case Intrinsic::WarpgroupWait:
    statement(invoke("warpgroupWait<" + Twine(constantAt(call, 0)) + ">"));
    return settle();
  case Intrinsic::ReleaseRegisters:
    return plain("releaseRegisters", true);
  case Intrinsic::AcquireRegisters:
    return plain("acquireRegisters", true);
  }
}

} // namespace tcc::cuda
