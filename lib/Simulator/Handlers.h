// The instructions of the bytecode, other than those of index arithmetic.

#pragma once

#include "Program.h"

namespace tcc::sim {

// Arithmetic.cpp. Unless said, these write all lanes of `result`, active or not.

/// `op` of `a`, `b` and `c`, which have `type`. The details are the kir::ValueNode.
Handler applyHandler(Op op, DType type);
/// Converts `a`. A narrow float converts only to F32, and only from F32 or F64.
Handler castHandler(DType from, DType to);
Handler moveHandler(DType type, bool onlyActiveLanes);
/// Sets as many registers as the scalar `b` says to `a`.
Handler fillHandler(DType type);
Handler shuffleHandler(kir::ValueNode::Kind kind, DType type);
/// `a` is an Integer.
Handler integerHandler(DType type);
void maskToLanes(Warp &warp, const Instruction &instruction);
void lanesToMask(Warp &warp, const Instruction &instruction);

// Warp.cpp. A branch keeps the outer mask in the scalar `result`, and has its condition in `a`.

void enterBranch(Warp &warp, const Instruction &instruction);
void enterOtherBranch(Warp &warp, const Instruction &instruction);
void joinBranches(Warp &warp, const Instruction &instruction);
void enterLoop(Warp &warp, const Instruction &instruction);
void repeatLoop(Warp &warp, const Instruction &instruction);
void endThreads(Warp &warp, const Instruction &instruction);
void checkRange(Warp &warp, const Instruction &instruction);

// Memory.cpp

Handler accessHandler(DType type, bool isStore);

// Intrinsics.cpp

void runCall(Warp &warp, const Instruction &instruction);

// Matrices.cpp

/// Precedes any ordinary use of an array that is some WarpgroupMma's accumulator. The details are
/// the array, the registers are `a`, and the scalar `b` says how many they are.
void touchAccumulators(Warp &warp, const Instruction &instruction);

// Profile.cpp. These stand in for the instructions that touch memory or other warps.

void countAccess(Warp &warp, const Instruction &instruction);
void countCall(Warp &warp, const Instruction &instruction);
void countFma(Warp &warp, const Instruction &instruction);
/// The details are their number, a double.
void countInstructionRun(Warp &warp, const Instruction &instruction);
void countShuffle(Warp &warp, const Instruction &instruction);
void enterSampledLoop(Warp &warp, const Instruction &instruction);
void repeatSampledLoop(Warp &warp, const Instruction &instruction);

// StandIns.cpp

/// Sets the I64 lanes of `result` to a stand-in for an index from data. The details are its Range.
void scatterIndex(Warp &warp, const Instruction &instruction);

} // namespace tcc::sim
