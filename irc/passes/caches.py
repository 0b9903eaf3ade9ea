"""Makes key caches plain Concats, for callers that never pad them."""

from irc import ops
from irc.core.element_type import i64
from irc.core.function import Function
from irc.core.output import Output
from irc.ops.nn.layer import converted, size_of
from irc.passes.base import Pass
from irc.rewrite import Rewriter

_TOKENS = 2


class PlainCaches(Pass):
    """Turn each UpdateCache into a Concat. A call with a padded or preallocated cache then fails."""

    name = "plain-caches"

    def run(self, function: Function, rewriter: Rewriter) -> None:
        checked = set()
        for node in function.walk():
            if not isinstance(node, ops.UpdateCache):
                continue
            claim = (
                node.starts,
                node.length,
                node.past.partial_shape[_TOKENS],
                node.new.partial_shape[_TOKENS],
            )
            if claim in checked or self._check(node, rewriter):
                checked.add(claim)
                rewriter.replace(self.name, node, ops.Concat([node.past, node.new], _TOKENS))

    def _check(self, node: ops.UpdateCache, rewriter: Rewriter) -> bool:
        """The check must lie on the way to something that stays, such as the mask of the attention."""
        readers = [
            use.node for use in node.starts.uses if not isinstance(use.node, ops.UpdateCache | ops.Result)
        ]
        starts, guarded = node.starts, _unless_padded(node)
        replaced = [
            rewriter.replace(
                self.name,
                reader,
                reader.clone_with_new_inputs([guarded if v is starts else v for v in reader.inputs]),
            )
            for reader in dict.fromkeys(readers)
        ]
        return any(added is not None for added in replaced)


def _unless_padded(node: ops.UpdateCache) -> Output:
    """`starts`, by way of a Gather whose index is out of range unless the cache is a Concat."""
    old, added = size_of(node.past, _TOKENS), size_of(node.new, _TOKENS)
    is_padded = ops.NotEqual(converted(node.starts, i64), old) | ops.NotEqual(
        converted(node.length, i64), old + added
    )
    index = ops.Convert(ops.ReduceLogicalOr(is_padded, [0]), i64)
    return ops.Gather(
        ops.Unsqueeze(node.starts, [0]), index, 0, name="the key cache must not be padded"
    ).output()
