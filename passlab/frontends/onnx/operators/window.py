"""The geometry that convolution and pooling share: a window's size, strides, dilations and padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from passlab.frontends.onnx.operators.table import Ints, one_of
from passlab.nn.pooling import Slide


@dataclass(frozen=True, slots=True)
class Window:
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]

    @staticmethod
    def of(sizes: Sequence[int], strides: Ints | None, dilations: Ints | None, pads: Ints | None) -> Window:
        """From ONNX's attributes, whose `pads` lists all the low sides and then all the high ones."""
        rank = len(sizes)
        strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * (2 * rank)
        if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank) or min(*sizes, *strides, *dilations) < 1:
            raise ValueError(f"strides {strides}, dilations {dilations} and pads {pads} do not fit a window of {sizes}")
        return Window(tuple(sizes), tuple(strides), tuple(dilations), tuple(zip(pads[:rank], pads[rank:], strict=True)))

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True))

    @property
    def options(self) -> dict[str, Any]:
        """As `pl.nn` takes them."""
        return {"strides": self.strides, "dilations": self.dilations, "pads": self.pads}

    def over(self, lengths: Sequence[int], auto_pad: str) -> Window:
        """With the padding that `auto_pad` asks for on an input of these lengths."""
        one_of("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
        if auto_pad == "VALID":
            return self.padded_by([0] * len(lengths), auto_pad)
        if not auto_pad.startswith("SAME"):
            return self
        axes = zip(lengths, self.strides, self.spans, strict=True)
        return self.padded_by([max((n - 1) // stride * stride + span - n, 0) for n, stride, span in axes], auto_pad)

    def padded_by(self, totals: Sequence[int], auto_pad: str) -> Window:
        """Each total shared between the two sides. Only SAME_UPPER puts an odd element on the high one."""
        halves = [(total // 2, total - total // 2) for total in totals]
        return replace(self, pads=tuple((a, b) if auto_pad == "SAME_UPPER" else (b, a) for a, b in halves))

    def counts(self, lengths: Sequence[int]) -> tuple[int, ...]:
        """How many windows fit along each axis."""
        return tuple(slide.windows for slide in self._slides(lengths, ceil_mode=False))

    def overhanging(self, lengths: Sequence[int]) -> Window:
        """With the padding that the last window of `ceil_mode` reaches."""
        return replace(self, pads=tuple((each.low, max(each.needed_high, 0)) for each in self._slides(lengths, True)))

    def _slides(self, lengths: Sequence[int], ceil_mode: bool) -> list[Slide]:
        axes = zip(lengths, self.sizes, self.strides, self.dilations, self.pads, strict=True)
        return [Slide(n, size, stride, dilation, *pair, ceil_mode) for n, size, stride, dilation, pair in axes]
