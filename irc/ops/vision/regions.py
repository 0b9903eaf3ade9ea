"""Ops that sample images at given places."""

from typing import Literal

import numpy as np

from irc.core.element_type import FLOAT, INTEGER, NUMBER, Array
from irc.core.fields import Aux, In
from irc.core.node import Node
from irc.core.registry import op
from irc.core.spans import ZERO, Span, sums
from irc.core.symint import Dimension, sym
from irc.ops.nn.layer import by_channel
from irc.reference import indexing, regions


@op("GridSample", version=9)
class GridSample(Node):
    """Samples [N, C, ..., H, W] at the points of `grid`, [N, ..., (x, y, ...)], which span -1..1.

    With `align_corners`, -1 and 1 are the centres of the outer pixels, and else their outer edges.
    """

    data: In
    grid: Aux
    align_corners: bool = False
    mode: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"

    def validate_and_infer_types(self) -> None:
        self.common_type(self.grid, kinds=FLOAT)
        kind, rank = self.common_type(self.data, kinds=NUMBER), self.data.rank or self.grid.rank
        if rank is None:
            return self.set_output_type(0, kind, None)
        self.check(rank >= 3, "the data and the grid must have rank 3 or more")
        shape, grid = self.ranked(self.data, rank), self.ranked(self.grid, rank)
        self.check(grid[-1].compatible(rank - 2), f"a point of the grid must have {rank - 2} coordinates")
        return self.set_output_type(
            0, kind, [self.equal_size(shape[0], grid[0], "batch sizes"), shape[1], *grid[1:-1]]
        )

    def compute(self, data: Array, grid: Array) -> Array:
        return regions.grid_sample(data, grid, self.mode, self.padding_mode, align_corners=self.align_corners)

    def infer_spans(self, data: Span, grid: Span) -> Span | None:
        if self.mode == "bicubic" or self.data.rank is None or not grid.is_finite or grid.may_be_nan:
            return None
        corners = sym(2 ** (self.data.rank - 2))
        return sums.blend(by_channel(data, self.data).hull(ZERO), corners, self.data.element_type)


class RegionPool(Node):
    """Pools regions of [N, C, H, W] into [regions, C, pooled_h, pooled_w]."""

    data: In
    rois: In
    pooled_h: int
    pooled_w: int

    def declare(self, count: Dimension, numbers: int) -> None:
        """Set the type for `count` regions, each given by so many numbers."""
        self.check(min(self.pooled_h, self.pooled_w) > 0, "pooled_h and pooled_w must be positive")
        self.check(self.attributes["spatial_scale"] > 0, "spatial_scale must be positive")
        self.check(self.ranked(self.rois, 2)[1].compatible(numbers), f"a region must be {numbers} numbers")
        shape = count, self.ranked(self.data, 4)[1], self.pooled_h, self.pooled_w
        self.set_output_type(0, self.common_type(self.data, self.rois, kinds=FLOAT), shape)

    def stacked(self, pooled: list[Array], data: Array) -> Array:
        return np.array(pooled).reshape(len(pooled), data.shape[1], self.pooled_h, self.pooled_w)


class ROIAlignBase(RegionPool):
    batch_indices: Aux
    sampling_ratio: int = 0
    spatial_scale: float = 1.0

    def validate_and_infer_types(self) -> None:
        self.common_type(self.batch_indices, kinds=INTEGER)
        self.check(self.sampling_ratio >= 0, "sampling_ratio is negative")
        counts = self.ranked(self.rois, 2)[0], self.ranked(self.batch_indices, 1)[0]
        self.declare(self.equal_size(*counts, "the numbers of regions and batch indices"), 4)

    def compute(self, data: Array, rois: Array, batch_indices: Array) -> Array:
        alignment, mode = self.attributes.get("aligned_mode", "asymmetric"), self.attributes["mode"]
        corners = (rois + 0.5 * (alignment == "half_pixel")) * self.spatial_scale - 0.5 * (
            alignment != "asymmetric"
        )
        origins, extents = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]
        if alignment == "asymmetric":
            extents = np.maximum(extents, 1)
        rows = zip(
            indexing.positions(batch_indices, len(data), from_end=False), origins, extents, strict=True
        )
        bins = self.pooled_h, self.pooled_w
        return self.stacked(
            [regions.roi_align(data[n], at, size, bins, self.sampling_ratio, mode) for n, at, size in rows],
            data,
        )

    def infer_spans(self, data: Span, rois: Span, _: Span) -> Span:
        terms = by_channel(data, self.data).hull(ZERO).or_nan(rois.may_be_nan or not rois.is_finite)
        return sums.blend(terms, self.data.partial_shape.size, self.data.element_type)


@op("ROIAlign", version=3)
class ROIAlignV3(ROIAlignBase):
    """Version 9 in its asymmetric mode."""

    mode: Literal["avg", "max"] = "avg"


@op("ROIAlign", version=9)
class ROIAlign(ROIAlignBase):
    """Pools bilinear samples of each region (x1, y1, x2, y2) of the image that its batch index names.

    A bin has `sampling_ratio` samples along each side or, for 0, one for each pixel. As in OpenVINO,
    "max" is never below 0. The mode "corner_max" is ONNX's "max": it takes the greatest of a sample's
    four terms and not their sum.
    """

    mode: Literal["avg", "max", "corner_max"] = "avg"
    aligned_mode: Literal["asymmetric", "half_pixel_for_nn", "half_pixel"] = "asymmetric"


@op("ROIPooling", version=0)
class ROIPooling(RegionPool):
    """The maximum of each bin of the regions (batch index, x1, y1, x2, y2), or one bilinear sample.

    For "bilinear" the corners are fractions of the image, and `spatial_scale` plays no part.
    """

    spatial_scale: float = 1.0
    method: Literal["max", "bilinear"] = "max"

    def validate_and_infer_types(self) -> None:
        self.declare(self.ranked(self.rois, 2)[0], 5)

    def compute(self, data: Array, rois: Array) -> Array:
        pool, scale = (
            (regions.roi_max, self.spatial_scale) if self.method == "max" else (regions.roi_bilinear, 1)
        )
        rows = zip(
            indexing.positions(rois[:, 0], len(data), from_end=False), rois[:, 1:] * scale, strict=True
        )
        return self.stacked([pool(data[n], box, (self.pooled_h, self.pooled_w)) for n, box in rows], data)
