"""The loop generator: one kernel for any mix of elementwise ops, data movement, reductions and scans.

`nest` arranges a loop's axes and flattens its terms into `code`. `kernel` splits that into tasks, and
`emitter` writes its native code, with `arithmetic` for each instruction.
"""
