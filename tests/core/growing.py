"""Families of ONNX models with a size parameter, each built to tempt more than linear work."""

import onnx


def _model(inputs, outputs, lines):
    constants = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, float half = {0.5}"
    signature = f"({', '.join(inputs)}) => ({', '.join(outputs)})"
    text = f'<ir_version: 10, opset_import: ["" : 21]> g {signature} <{constants}> {{ {"  ".join(lines)} }}'
    return onnx.parser.parse_model(text)


def _columns(n, shape="?,8"):
    return [f"float[{shape}] x{i}" for i in range(n)]


def _all(stem, n):
    return ", ".join(f"{stem}{i}" for i in range(n))


def _chained(n, step, shape="?,8"):
    """`step` makes `t{i}` from `t{h}`, the one before it, and `x{i}`."""
    lines = ["t0 = Relu(x0)", *(step.format(i=i, h=i - 1) for i in range(1, n))]
    return _model(_columns(n, shape), [f"float[] t{n - 1}"], lines)


def _deep(n, step):
    """`step` makes `t{i}` from `t{h}`; there is one input."""
    lines = ["t0 = Relu(x0)", *(step.format(i=i, h=i - 1) for i in range(1, n))]
    return _model(_columns(1, "?,?"), [f"float[] t{n - 1}"], lines)


def _gathered(n, each, last, shape="?,8"):
    """`each` makes `t{i}` from `x{i}`, and `last` makes `y` of them all."""
    lines = [*(each.format(i=i) for i in range(n)), last.format(all=_all("t", n))]
    return _model(_columns(n, shape), ["float[] y"], lines)


def _fanned(n, each):
    """`each` makes the output `y{i}` from the one input."""
    return _model(_columns(1), [f"float[] y{i}" for i in range(n)], [each.format(i=i) for i in range(n)])


def _split(n, each, last):
    lines = [f"{_all('p', n)} = Split<axis=1, num_outputs={n}>(x0)", *(each.format(i=i) for i in range(n))]
    return _model(_columns(1, f"?,{n}"), ["float[] y"], [*lines, last.format(all=_all("t", n))])


def _read_back(n, each):
    """`each` makes the output `y{i}` from `j`, a wide Concat of the inputs."""
    lines = [f"j = Concat<axis=1>({_all('x', n)})", *(each.format(i=i, k=i + 1) for i in range(n))]
    return _model(_columns(n, "n,1"), [f"float[] y{i}" for i in range(n)], lines)


def _regrouped(n, each, last):
    """`each` makes `t{i}` from the one input, and `last` makes `y` of them all."""
    lines = [*(each.format(i=i, k=i + 1) for i in range(n)), last.format(all=_all("t", n))]
    return _model(_columns(1, f"?,{n}"), ["float[] y"], lines)


def _nested(n, wrap):
    """`wrap` makes `r{i}` from `v{i}`, around `inner`, which makes `r{h}` from `v{h}`."""
    line = "r0 = Concat<axis=0>(v0, x0)"
    for i in range(1, n):
        line = wrap.format(i=i, h=i - 1, inner=line)
    lines = [f"v{n - 1} = Relu(x0)", line]
    return _model(["bool c", "int64 count", *_columns(1)], [f"float[] r{n - 1}"], lines)


def _branching(n):
    branches = [
        f"{b}_branch = {b} () => (float[] {b}) {{ {b} = {op}({_all('x', n)}) }}" for b, op in _BRANCHES
    ]
    return _model(["bool c", *_columns(n)], ["float[] y"], [f"y = If<{', '.join(branches)}>(c)"])


def _looping(n):
    ports = ", ".join(f"float[] a{i}" for i in range(n)), ", ".join(f"float[] b{i}" for i in range(n))
    steps = "  ".join(f"b{i} = Tanh(a{i})" for i in range(n))
    body = f"b (int64 i, bool c, {ports[0]}) => (bool d, {ports[1]}) {{ d = Identity(c)  {steps} }}"
    line = f'{_all("y", n)} = Loop<body = {body}>(count, "", {_all("x", n)})'
    return _model(["int64 count", *_columns(n)], [f"float[] y{i}" for i in range(n)], [line])


_BRANCHES = ("then", "Sum"), ("else", "Concat<axis=1>")
_SAME, _SIDEWAYS = "t{i} = Identity(x{i})", "y = Concat<axis=1>({all})"
_WEIGHT = "w{i} = Constant<value_float={i}.5>()  "
_ENDS = "a{i} = Constant<value_ints=[{i}]>()  b{i} = Constant<value_ints=[{k}]>()  "
_MATRIX = "w{i} = Constant<value=float[8,1] {{{i},1,2,3,4,5,6,7}}>()  "
_IF = "t{i} = If<then_branch = a () => (float[] a{i}) {{ a{i} = Tanh(t{h}) }}, "

FAMILIES = {
    "summed": lambda n: _gathered(n, _SAME, "y = Sum({all})"),
    "side by side": lambda n: _gathered(n, _SAME, _SIDEWAYS),
    "end to end": lambda n: _gathered(n, _SAME, "y = Concat<axis=0>({all})"),
    "scaled columns": lambda n: _gathered(n, _WEIGHT + "t{i} = Mul(x{i}, w{i})", _SIDEWAYS),
    "scaled after": lambda n: _gathered(
        n, "t{i} = Relu(x{i})", "j = Concat<axis=1>({all})  y = Mul(j, half)"
    ),
    "transposed": lambda n: _gathered(n, "t{i} = Transpose(x{i})", "y = Concat<axis=0>({all})"),
    "stacked": lambda n: _gathered(n, "t{i} = Unsqueeze(x{i}, one)", _SIDEWAYS),
    "sizes": lambda n: _gathered(n, "t{i} = Shape(x{i})", "j = Concat<axis=0>({all})  y = Cast<to=1>(j)"),
    "added in turn": lambda n: _chained(n, "t{i} = Add(t{h}, x{i})"),
    "added both ways": lambda n: _chained(n, "t{i} = Add(t{h}, x{i})", "?,?"),
    "appended in turn": lambda n: _chained(n, "t{i} = Concat<axis=0>(t{h}, x{i})"),
    "widened in turn": lambda n: _chained(n, "t{i} = Concat<axis=1>(x{i}, t{h})"),
    "multiplied in turn": lambda n: _chained(n, "t{i} = MatMul(t{h}, x{i})", "?,?"),
    "expanded in turn": lambda n: _chained(n, "s{i} = Shape(x{i})  t{i} = Expand(t{h}, s{i})"),
    "reshaped in turn": lambda n: _chained(
        n, "s{i} = Shape(x{i})  r{i} = Reshape(t{h}, s{i})  t{i} = Tanh(r{i})"
    ),
    "cropped in turn": lambda n: _chained(
        n, "s{i} = Shape<end=1>(x{i})  t{i} = Slice(t{h}, one, s{i}, zero)"
    ),
    "tiled in turn": lambda n: _chained(
        n, "s{i} = Shape(x{i})  m{i} = Add(s{i}, one)  t{i} = Tile(t{h}, m{i})", "?,?"
    ),
    "squared": lambda n: _deep(n, "s{i} = Shape(t{h})  m{i} = Add(s{i}, one)  t{i} = Tile(t{h}, m{i})"),
    "halved": lambda n: _deep(
        n, "s{i} = Shape(t{h})  m{i} = Div(s{i}, two)  b{i} = Mod(m{i}, two)  t{i} = Slice(t{h}, b{i}, m{i})"
    ),
    "filtered": lambda n: _deep(
        n, "k{i} = NonZero(t{h})  f{i} = Cast<to=1>(k{i})  t{i} = MatMul(t{h}, f{i})"
    ),
    "many outputs": lambda n: _fanned(n, _WEIGHT + "y{i} = Mul(x0, w{i})"),
    "equal outputs": lambda n: _fanned(n, "y{i} = Relu(x0)"),
    "many slices": lambda n: _fanned(
        n, "e{i} = Constant<value_ints=[{i}]>()  y{i} = Slice(x0, e{i}, two, zero)"
    ),
    "split and joined": lambda n: _split(n, "t{i} = Tanh(p{i})", _SIDEWAYS),
    "split and scaled": lambda n: _split(n, _WEIGHT + "t{i} = Mul(p{i}, w{i})", "y = Sum({all})"),
    "wide branches": _branching,
    "wide loop": _looping,
    "many branches": lambda n: _deep(
        n,
        "m{i} = ReduceMax<keepdims=0>(t{h})  c{i} = Less(m{i}, half)  "
        + _IF
        + "else_branch = b () => (float[] b{i}) {{ b{i} = Concat<axis=0>(t{h}, x0) }}>(c{i})",
    ),
    "sliced apart": lambda n: _read_back(n, _ENDS + "y{i} = Slice(j, a{i}, b{i}, one)"),
    "gathered apart": lambda n: _read_back(n, _ENDS + "y{i} = Gather<axis=1>(j, a{i})"),
    "scaled apart": lambda n: _read_back(n, _WEIGHT + "y{i} = Mul(j, w{i})"),
    "turned apart": lambda n: _read_back(n, _WEIGHT + "m{i} = Add(j, w{i})  y{i} = Transpose(m{i})"),
    "sliced and joined": lambda n: _regrouped(n, _ENDS + "t{i} = Slice(x0, a{i}, b{i}, one)", _SIDEWAYS),
    "gathered and summed": lambda n: _regrouped(
        n, _ENDS + "t{i} = Gather<axis=1>(x0, a{i})", "y = Sum({all})"
    ),
    "one operand": lambda n: _regrouped(n, "t{i} = Tanh(x0)", _SIDEWAYS),
    "many heads": lambda n: _fanned(n, _MATRIX + "y{i} = MatMul(x0, w{i})"),
    "split and squeezed": lambda n: _split(n, "t{i} = Squeeze(p{i}, one)", "y = Concat<axis=0>({all})"),
    "split and turned": lambda n: _split(n, "t{i} = Transpose(p{i})", "y = Concat<axis=0>({all})"),
    "split and restored": lambda n: _split(n, "t{i} = Identity(p{i})", _SIDEWAYS),
    "turned and added": lambda n: _chained(n, "u{i} = Transpose(x{i})  t{i} = Add(t{h}, u{i})", "n,n"),
    "scaled in turn": lambda n: _chained(n, "u{i} = Add(t{h}, x{i})  t{i} = Mul(u{i}, half)", "n,8"),
    "sizes summed": lambda n: _gathered(n, "t{i} = Shape(x{i})", "s = Sum({all})  y = ConstantOfShape(s)"),
}

NESTS = {
    "If": lambda n: _nested(
        n,
        "r{i} = If<then_branch = a () => (float[] r{h}) {{ v{h} = Tanh(v{i})  {inner} }}, "
        "else_branch = b () => (float[] e{i}) {{ e{i} = Neg(v{i}) }}>(c)",
    ),
    "If whose dead branch fails": lambda n: _nested(
        n,
        "k{i} = Less(one, two)  r{i} = If<then_branch = a () => (float[] r{h}) "
        "{{ v{h} = Tanh(v{i})  {inner} }}, else_branch = b () => (float[] e{i}) "
        "{{ g{i} = Gather(one, two)  e{i} = Cast<to=1>(g{i}) }}>(k{i})",
    ),
    "Loop": lambda n: _nested(
        n,
        "r{i} = Loop<body = b (int64 i{i}, bool c{i}, float[] v{h}) => (bool d{i}, float[] r{h}) "
        '{{ d{i} = Identity(c{i})  {inner} }}>(count, "", v{i})',
    ),
    "Loop whose state gains an axis": lambda n: _nested(
        n,
        "r{i}, s{i} = Loop<body = b (int64 i{i}, bool c{i}, float[] v{h}, float[] p{i}) "
        "=> (bool d{i}, float[] r{h}, float[] q{i}) "
        '{{ d{i} = Identity(c{i})  q{i} = Unsqueeze(p{i}, zero)  {inner} }}>(count, "", x0, half)',
    ),
    "Scan whose state gains an axis": lambda n: _nested(
        n,
        "r{i}, s{i} = Scan<num_scan_inputs = 1, body = b (float[] v{h}, float[] p{i}, float[] e{i}) "
        "=> (float[] r{h}, float[] q{i}) {{ q{i} = Add(p{i}, e{i})  {inner} }}>(x0, half, x0)",
    ),
}
