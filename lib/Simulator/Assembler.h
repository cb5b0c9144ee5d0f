// Collects a program's instructions and allocates its storage.
//
// Code is kept in chunks, so that an index can still be added at the point where its last variable
// was bound, outside the loops that follow. A chunk's number also serves as a label.

#pragma once

#include "Handlers.h"

namespace tcc::sim {

class Assembler {
public:
  /// The chunks for what depends on the thread alone, and on the block.
  static constexpr unsigned ThreadLevel = 0, BlockLevel = 1;

  Assembler() {
    allocateLanes(registerBytes(DType::I64));
    allocateScalar();
  }

  uint32_t allocateScalar(int64_t value = 0) {
    program.scalars.push_back(value);
    return program.scalars.size() - 1;
  }

  uint32_t allocateLanes(size_t bytes) {
    size_t words = program.frame.size();
    program.frame.resize(words + bytes / sizeof(int64_t));
    return words * sizeof(int64_t);
  }

  template <typename T>
  const T *keep(T details) {
    auto kept = std::make_shared<const T>(std::move(details));
    program.details.push_back(kept);
    return kept.get();
  }

  void emit(Instruction instruction) {
    instruction.line = line;
    chunks.back().code.push_back(instruction);
  }

  /// Adds to the instructions that a GPU would run here.
  void charge(double count) { chunks.back().cost += count; }

  void hoist(unsigned level, const Instruction &instruction, double cost) {
    chunks[level].code.push_back(instruction);
    // On a GPU, each block has threads of its own.
    chunks[std::max(level, BlockLevel)].cost += cost;
  }

  /// Starts a chunk here, and returns its label.
  unsigned label() {
    chunks.emplace_back();
    return chunks.size() - 1;
  }

  /// Makes a place here to hoist instructions to.
  unsigned openLevel() {
    unsigned level = label();
    label();
    return level;
  }

  /// Emits a forward jump, which `land` later aims at the point that the code has reached.
  unsigned emitJump(const Instruction &instruction) {
    emit(instruction);
    return label() - 1;
  }
  void land(unsigned jump) {
    unsigned target = label();
    chunks[jump].code.back().target = target;
  }

  Program finish(bool isCounting) {
    std::vector<uint32_t> starts;
    for (const Chunk &chunk : chunks) {
      starts.push_back(program.code.size());
      if (isCounting && chunk.cost > 0)
        program.code.push_back({.run = countInstructionRun, .details = keep(chunk.cost)});
      llvm::append_range(program.code, chunk.code);
    }
    for (Instruction &instruction : program.code)
      instruction.target = starts[instruction.target];
    program.blockStart = starts[BlockLevel];
    return std::move(program);
  }

  Program program;
  /// The source line of the instructions that follow.
  unsigned line = 0;

private:
  struct Chunk {
    std::vector<Instruction> code;
    double cost = 0;
  };
  std::vector<Chunk> chunks{BlockLevel + 2};
};

} // namespace tcc::sim
