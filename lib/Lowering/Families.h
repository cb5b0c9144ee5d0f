// What makes a kernel of a scheduled group. For each family: how many blocks it takes, and what
// block `block` does.

#pragma once

#include "Generator.h"

#include "tcc/Schedule/Schedule.h"

namespace tcc {

Expr countBlocks(const Group &group, const PointwiseSchedule &schedule);
Expr countBlocks(const Group &group, const HistogramSchedule &schedule);
Expr countBlocks(const Group &group, const TransposeSchedule &schedule);
Expr countBlocks(const Group &group, const RowSchedule &schedule);
Expr countBlocks(const Group &group, const ColumnSchedule &schedule);
Expr countBlocks(const Group &group, const MatmulSchedule &schedule);
Expr countBlocks(const Group &group, const AttentionSchedule &schedule);

void lowerBlock(const Group &group, const PointwiseSchedule &schedule, const Expr &block,
                Generator &generator);
void lowerBlock(const Group &group, const HistogramSchedule &schedule, const Expr &block,
                Generator &generator);
void lowerBlock(const Group &group, const TransposeSchedule &schedule, const Expr &block,
                Generator &generator);
void lowerBlock(const Group &group, const RowSchedule &schedule, const Expr &block,
                Generator &generator);
void lowerBlock(const Group &group, const ColumnSchedule &schedule, const Expr &block,
                Generator &generator);
void lowerBlock(const Group &group, const MatmulSchedule &schedule, const Expr &block,
                Generator &generator);
void lowerBlock(const Group &group, const AttentionSchedule &schedule, const Expr &block,
                Generator &generator);

/// Whether some index of the group may not fit in 32 bits. Guards the answer if it is no.
bool needsWideIndices(const Group &group, Sizes &sizes);

/// The launches of a group that has jobs, each with as many as its parameters have room for.
/// `lowerOne` makes the kernel of one job.
std::vector<kir::Kernel> lowerJobs(const Group &group, FusedProgram &program,
                                   function_ref<kir::Kernel()> lowerOne);

/// Adds the group to what a kernel says about itself.
void describe(const ScheduledGroup &scheduled, kir::Description &description);

} // namespace tcc
