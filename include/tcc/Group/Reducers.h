// What each reducer does, as data. Lowering and splitting know no reducer by name.
//
// A reducer's state is one value, which takes in an element or another state by one operation. If
// it has a *key*, which is a plain fold of the first operand, the state counts relative to that,
// and is *rebased* whenever the key moves: the sum of a SumExp shrinks as the maximum grows, and
// the position of an ArgMax is dropped once its element is beaten.

#pragma once

#include "tcc/Group/Term.h"

namespace tcc {

struct ReducerRule {
  /// For the state's variable.
  const char *name;
  /// The plain reducer whose identity and operation the state has.
  Reducer plain;
  std::optional<Reducer> key = std::nullopt;
  /// A `state` that belongs to the key `from`, as it counts under `to`. With no state, of 1.
  TermRef (*rebase)(TermPool &terms, TermRef state, TermRef from, TermRef to) = nullptr;
};

const ReducerRule &ruleOf(Reducer reducer);

/// The fold that finds the key of `fold`; null if it has none.
TermRef keyOf(TermRef fold, TermPool &terms);

} // namespace tcc
