"""The loop generator: one kernel for any mix of elementwise ops, data movement and reductions."""
