"""Tools that find out why: verification, blame, reduction and explanation.

To verify, `inputs`, `decoders` and `special` make up feeds, and `verify` runs the original on each, within
a `budget`, with its `weights` decoded and `stand_ins` for the ops that cannot run. Where another model's
results differ, `shaking` repeats the original with made-up rounding errors, and `allowance` decides from
those runs whether rounding explains the difference. If it does not, `verify` blames a rewrite and `reduce`
shrinks the model.
"""
