"""NonMaxSuppression."""

import math
from typing import Any, ClassVar, Literal

import numpy as np

from irc.core import symint
from irc.core.element_type import FLOAT, INTEGER, Array, ElementType, f32, i64
from irc.core.fields import Aux, In, OptionalAux, optional
from irc.core.node import Node
from irc.core.output import Output
from irc.core.registry import op
from irc.core.symint import Dimension, sym
from irc.ops.indexing.checks import bound_output, check_scalars, index_type
from irc.ops.indexing.spelling import size_of, vector
from irc.ops.tensor import Concat, Maximum, Minimum, Pad
from irc.reference import boxes as kernels
from irc.reference import movement


class Suppression(Node):
    boxes: In
    scores: Aux
    max_output_boxes_per_class: OptionalAux = optional()
    iou_threshold: OptionalAux = optional()
    score_threshold: OptionalAux = optional()
    box_encoding: Literal["corner", "center"] = "corner"
    sort_result_descending: bool = True

    def sizes(self) -> tuple[Dimension, Dimension, Dimension, Dimension]:
        """The numbers of batches, classes and boxes, and the most boxes to choose in a class."""
        limit = self.max_output_boxes_per_class
        for source in self.inputs:
            self.common_type(source, kinds=INTEGER if source is limit else FLOAT)
        check_scalars(self, *self.inputs[2:])
        boxes, scores = self.ranked(self.boxes, 3), self.ranked(self.scores, 3)
        self.check(boxes[2].compatible(4), "a box must be 4 numbers")
        batch = self.equal_size(boxes[0], scores[0], "batch sizes")
        count = self.equal_size(boxes[1], scores[2], "the numbers of boxes and scores")
        return batch, scores[1], count, sym(0) if limit is None else symint.maximum(limit.bounds(), 0)

    def rule(self, settings: tuple[Array | None, ...]) -> kernels.Suppression:
        """The settings that follow the scores among the inputs. One that is left out is 0."""
        numbers: list[Any] = [0 if array is None else array.item() for array in settings]
        limit, overlap, score, sigma = [*numbers, 0][:4]
        return kernels.Suppression(limit, math.inf if sigma > 0 else overlap, score, sigma)

    def chosen(self, boxes: Array, scores: Array, rule: kernels.Suppression) -> Array:
        rows = kernels.suppress(boxes, scores, rule, centred=self.box_encoding == "center")
        return rows[np.argsort(-rows[:, 3], kind="stable")] if self.sort_result_descending else rows


class PaddedSuppression(Suppression):
    """Gives only the indices, cut or padded with -1 to a length that follows from the shapes."""

    counts_batches: ClassVar[bool] = False

    def length(self, batch: Any, classes: Any, count: Any, limit: Any, least: Any) -> Any:
        per_class = least(count, limit) * classes
        return per_class * batch if self.counts_batches else least(count, per_class)

    def validate_and_infer_types(self) -> None:
        kind = index_type(self, "output_type") if "output_type" in self.attributes else i64
        self.set_output_type(0, kind, [self.length(*self.sizes(), symint.minimum), 3])

    def compute(self, boxes: Array, scores: Array, *settings: Array | None) -> Array:
        rule = self.rule(settings)
        rows = self.chosen(boxes, scores, rule)
        batch, classes, count = scores.shape
        spare = self.length(batch, classes, count, max(rule.limit, 0), min) - len(rows)
        return movement.pad(rows, [0, 0], [spare, -1], -1, "constant")

    def upgrade(self) -> Node:
        indices: Output = NonMaxSuppression(*self.by_field(self.inputs), **self.attributes).output(0)
        limit = self.max_output_boxes_per_class
        batch, classes, count = (size_of(self.scores, axis) for axis in range(3))
        length = self.length(
            batch, classes, count, 0 if limit is None else Maximum(vector(limit), 0), Minimum
        )
        return Pad(indices, [0, 0], Concat([length - size_of(indices, 0), [0]], axis=0), -1)


@op("NonMaxSuppression", version=1)
class NonMaxSuppressionV1(PaddedSuppression):
    """Version 3 with indices of type i64."""


@op("NonMaxSuppression", version=3)
class NonMaxSuppressionV3(PaddedSuppression):
    """The indices of version 9, in min(boxes, limit * classes) rows that are padded with -1."""

    output_type: ElementType = i64


@op("NonMaxSuppression", version=4)
class NonMaxSuppressionV4(PaddedSuppression):
    """The indices of version 9, in min(boxes, limit) * batches * classes rows that are padded with -1."""

    output_type: ElementType = i64
    counts_batches = True


class CountedSuppression(Suppression):
    soft_nms_sigma: OptionalAux = optional()
    output_type: ElementType = i64

    def validate_and_infer_types(self) -> None:
        (batch, classes, count, limit), kind = self.sizes(), index_type(self, "output_type")
        most = (symint.minimum(count, limit) * batch * classes).max
        self.set_output_type(0, kind, [Dimension(0, most), 3])
        self.set_output_type(1, f32, self.outputs[0].partial_shape)
        self.set_output_type(2, kind, [1])
        bound_output(self.outputs[0], 0, max(batch.max, classes.max, count.max) - 1)
        bound_output(self.outputs[2], 0, most)

    def compute(self, boxes: Array, scores: Array, *settings: Array | None) -> list[Array]:
        rows = self.chosen(boxes, scores, self.rule(settings))
        return [rows[:, :3], rows[:, [0, 1, 3]], np.array([len(rows)])]


@op("NonMaxSuppression", version=5)
class NonMaxSuppressionV5(CountedSuppression):
    """The same as version 9."""


@op("NonMaxSuppression", version=9)
class NonMaxSuppression(CountedSuppression):
    """Chooses among `boxes` [batches, boxes, 4] by `scores` [batches, classes, boxes], best first.

    A box is dropped when it overlaps a chosen one by more than `iou_threshold` or, with a positive
    `soft_nms_sigma`, has its score lowered. The outputs are rows of (batch, class, box), rows of
    (batch, class, score), and their number.
    """
