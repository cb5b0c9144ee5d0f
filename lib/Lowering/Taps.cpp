// A stencil's taps would be loaded and tested lane by lane. Here they become aligned vectors, which
// neighbouring taps share, with one test for each.

#include "Fragment.h"

#include "tcc/Rewrites/Rewrites.h"

namespace tcc {

bool Fragment::fetchPadded(TermRef choice) {
  if (!choice->is(Op::Select))
    return false;
  const TermRef test = choice->operands[0], load = beforeWidening(choice->operands[1]),
                fill = choice->operands[2];
  if (test->kind != Term::Test || load->kind != Term::Load || fill->kind != Term::Constant ||
      (load->type != fill->type && !fill->isConstant(0)) || !load->operands.empty() ||
      load->conditions != test->conditions || !generator.hasOneUse(load) ||
      !generator.hasOneUse(choice->operands[1]) || analysis.patternOf(load) != Pattern::Consecutive)
    return false;
  Registers values{nullptr, Pattern::Consecutive, false, true};
  values.array = builder.registers(generator.program.buffers[load->buffer].name + "_reg",
                                   load->type, {layout.slots, layout.lanes.width},
                                   kir::constant(castTo(fill->value, load->type)));
  forEachSlot(
      [&](const Element &slot, const Window &window) { loadVector(load, values, slot, window); });
  bind(choice,
       [=](const Element &at) { return kir::convert(kir::read(values.at(at)), choice->type); });
  return true;
}

bool Fragment::fetchShifted(TermRef load) {
  const int width = layout.lanes.width;
  if (load->kind != Term::Load || !load->operands.empty() || layout.lanes.anchor)
    return false;
  const int64_t shift = load->expr.getOffset() & (width - 1);
  if (shift == 0 || analysis.patternOf(load->expr) != Pattern::Consecutive ||
      !analysis.isAligned(load->buffer, load->expr - shift))
    return false;
  FusedProgram &program = generator.program;
  const TermRef halves[] = {loadAnywhere(load->buffer, load->expr - shift, program),
                            loadAnywhere(load->buffer, load->expr - shift + width, program)};
  if (llvm::is_contained(halves, nullptr) || !generator.group.jobs.empty() ||
      !program.sizes.divides(width, generator.group.columns) ||
      llvm::any_of(halves,
                   [&](TermRef t) { return analysis.patternOf(t) != Pattern::Consecutive; }))
    return false;
  fetch(halves);
  bind(load, [=, low = held[halves[0]], high = held[halves[1]]](Element at) {
    const kir::Value isLow = kir::allOf(less(at.lane, width - shift));
    at.lane = floorMod(at.lane + shift, width);
    return kir::apply(Op::Select, {isLow, kir::read(low.at(at)), kir::read(high.at(at))});
  });
  return true;
}

void Fragment::fetchTaps(ArrayRef<TermRef> roots, bool all) {
  auto isBound = [&](TermRef term) { return bound.count(term) != 0; };
  const SmallVector<TermRef> terms = collect(roots);
  llvm::SmallDenseMap<unsigned, int> taps;
  for (TermRef term : terms)
    taps[term->buffer] += term->kind == Term::Load && term->variesWith(layout.lanes.axis);
  // The compiler reaches the guarded taps by constant offsets from an address that it has already.
  for (TermRef term : terms)
    if (isPlainLoad(term) && taps[term->buffer] > 2 &&
        analysis.patternOf(term) == Pattern::Consecutive &&
        analysis.isAligned(term->buffer, term->expr))
      fetch(term);
  for (TermRef term : terms)
    if (!fetchPadded(term) && taps[term->buffer] > 2)
      fetchShifted(term);
  SmallVector<TermRef> rest = collect(roots, isBound);
  llvm::erase_if(rest, [&](TermRef term) {
    return !all || term->kind != Term::Load || isBound(term) || (term->axes & RowsAndColumns) == 0;
  });
  fetch(rest);
}

} // namespace tcc
