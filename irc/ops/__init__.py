"""The op classes. `ops.ShapeOf` is an op's newest version, and `ops.v0.ShapeOf` a given one."""

from irc.core.terminals import Constant as Constant
from irc.core.terminals import Parameter as Parameter
from irc.core.terminals import Result as Result
from irc.ops.control import *  # noqa: F403
from irc.ops.indexing import *  # noqa: F403
from irc.ops.nn import *  # noqa: F403
from irc.ops.opsets import version_namespace as _version
from irc.ops.signal import *  # noqa: F403
from irc.ops.tensor import *  # noqa: F403
from irc.ops.vision import *  # noqa: F403
from irc.ops.weights import QuantizedWeights as QuantizedWeights
from irc.ops.weights import quantized_weights as quantized_weights

v0, v1, v3, v4, v5, v6, v7, v8 = map(_version, (0, 1, 3, 4, 5, 6, 7, 8))
v9, v10, v11, v12, v13, v14, v15, v16 = map(_version, range(9, 17))
