"""Ops that turn a network's steps into sequences of tokens."""

import numpy as np

from irc.core.element_type import FLOAT, INTEGER, NUMBER, Array, ElementType, i32
from irc.core.fields import Aux, In, OptionalAux, optional
from irc.core.node import Node
from irc.core.registry import op
from irc.ops.indexing.checks import bound_output, check_scalars, index_type
from irc.reference import decoding


@op("CTCGreedyDecoder", version=0)
class CTCGreedyDecoder(Node):
    """The best classes of [time, batch, classes] without blanks, as [batch, time, 1, 1] padded with -1.

    The blank is the last class. A sequence ends at the first 0 of `sequence_mask`, [time, batch].
    """

    data: In
    sequence_mask: In
    ctc_merge_repeated: bool = True

    def validate_and_infer_types(self) -> None:
        self.common_type(self.sequence_mask, kinds=NUMBER)
        time, batch = map(self.equal_size, self.ranked(self.data, 3), self.ranked(self.sequence_mask, 2))
        self.set_output_type(0, self.common_type(self.data, kinds=FLOAT), [batch, time, 1, 1])

    def compute(self, data: Array, sequence_mask: Array) -> Array:
        lengths, blank = np.logical_and.accumulate(sequence_mask != 0).sum(0), data.shape[2] - 1
        classes, _ = decoding.ctc_greedy(
            data.swapaxes(0, 1), lengths, blank, merge_repeated=self.ctc_merge_repeated
        )
        return classes[..., None, None]


@op("CTCGreedyDecoderSeqLen", version=6)
class CTCGreedyDecoderSeqLen(Node):
    """The best classes of [batch, time, classes] without blanks, padded with -1, and how many they are.

    By default the blank is the last class.
    """

    data: In
    sequence_length: Aux
    blank_index: OptionalAux = optional()
    merge_repeated: bool = True
    classes_index_type: ElementType = i32
    sequence_length_type: ElementType = i32

    def validate_and_infer_types(self) -> None:
        self.common_type(self.data, kinds=FLOAT)
        for source in self.inputs[1:]:
            self.common_type(source, kinds=INTEGER)
        check_scalars(self, self.blank_index)
        batch, time, classes = self.ranked(self.data, 3)
        batch = self.equal_size(batch, self.ranked(self.sequence_length, 1)[0], "batch sizes")
        self.set_output_type(0, index_type(self, "classes_index_type"), [batch, time])
        self.set_output_type(1, index_type(self, "sequence_length_type"), [batch])
        bound_output(self.outputs[0], -1, classes.max - 1)
        bound_output(self.outputs[1], 0, time.max)

    def compute(self, data: Array, sequence_length: Array, blank_index: Array | None) -> list[Array]:
        blank = data.shape[2] - 1 if blank_index is None else blank_index.item()
        return decoding.ctc_greedy(data, sequence_length, blank, merge_repeated=self.merge_repeated)


@op("GatherTree", version=1)
class GatherTree(Node):
    """The whole beams of a search, [time, batch, beam], from each step's tokens and parent beams.

    A beam holds only `end_token` after its first one, and after its batch's `max_seq_len`.
    """

    step_ids: In
    parent_ids: In
    max_seq_len: In
    end_token: In

    def validate_and_infer_types(self) -> None:
        check_scalars(self, self.end_token)
        shape = self.equal_shape(self.ranked(self.step_ids, 3), self.parent_ids.partial_shape)
        batch = self.equal_size(shape[1], self.ranked(self.max_seq_len, 1)[0], "batch sizes")
        self.set_output_type(0, self.common_type(*self.inputs, kinds=NUMBER), shape.replaced(1, batch))

    def compute(self, step_ids: Array, parent_ids: Array, max_seq_len: Array, end_token: Array) -> Array:
        return decoding.gather_tree(step_ids, parent_ids, max_seq_len, end_token.reshape(()))
