"""A lowered model as plain data, which holds no callable and no address, and is the same for every target.

A `Program` is a list of `steps` that read and write `buffers`. A step is a nest of loops over `terms`, one
of the tuned `operations`, or work on whole arrays, such as a branch. All its `sizes` are formulas. `tensor`
is the form that a value has while lowering has not yet stored it.
"""
