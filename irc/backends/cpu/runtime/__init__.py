"""Loads compiled programs and calls them. It imports neither the graph nor the compiler, so it starts fast.

An `image` is a compiled model as data, in memory or in a `.ircx` file (`container`). `loading` puts its code
into memory. `model` is what a user calls: it passes `tensors` and its `state` to the native machine through
`calls`, and runs `callbacks` for the ops that have only a numpy kernel. `saved` opens a file as such a model.
"""
