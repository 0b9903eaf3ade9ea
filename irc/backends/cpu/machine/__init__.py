"""The native half of a program: a small machine that works out sizes, keeps arrays and launches kernels.

`assembler` turns a scheduled program and its `formulas` into a `table` of commands, laid out as `layout`
says. `execution` is the generated code that walks such a table, with the help of `services`, `arrays`,
`state` and the thread `pool`. It is the same for every model. Python calls its functions directly, and `door`
wraps them as a C library. Everything that differs between operating systems is in `system`.
"""
