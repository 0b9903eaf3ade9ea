"""Rules that remove work outright."""

from irc.passes import pairs
from irc.passes.algebra.transposes import merge_transposes
from irc.passes.base import rule_pass
from irc.passes.simplify import branches, grids, joins, loops, no_ops, picks, ports, sequences, slices

no_op_removal = rule_pass(
    "no-ops",
    [*no_ops.RULES, *pairs.RULES, merge_transposes],
    "Remove nodes that provably do nothing, alone or in pairs.",
)
simplify = rule_pass(
    "simplify",
    [*slices.RULES, *grids.RULES, *joins.RULES, *picks.RULES],
    "Merge and cancel slices, gathers, joins and splits.",
)
control_flow = rule_pass(
    "control-flow",
    [*branches.RULES, *loops.RULES, *sequences.RULES],
    "Inline decided Ifs, unroll or drop trivial Loops, and turn sequences into tensors.",
)
dead_code = rule_pass("dead-code", ports.RULES, "Remove the unused inputs and results of bodies.")
