"""The steps from a picture to one row of a pixel tensor."""

from dataclasses import dataclass
from typing import TypeAlias

from sparkml_infer.model.variables import RowShape

#: Height and width.
Size: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Recipe:
    #: Resize to exactly this, or else keep the proportions and meet the edges below, or neither.
    exact_size: Size | None
    shortest_edge: int | None
    longest_edge: int | None
    #: One of Pillow's filters.
    resample: int
    crop: Size | None
    #: A value becomes (value * rescale - mean) / std, with a mean and a std for each channel.
    rescale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    #: Blue first.
    flips_channels: bool
    channels_last: bool

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def size(self) -> RowShape:
        """The final height and width, where all pictures get the same."""
        return self.crop or self.exact_size or (None, None)

    @property
    def row_shape(self) -> RowShape:
        return (*self.size, self.channels) if self.channels_last else (self.channels, *self.size)

    def resized(self, size: Size) -> Size:
        """Rounded as transformers does, since one pixel more shifts all the others."""
        if self.shortest_edge is None:
            return self.exact_size or size
        short, long = sorted(size)
        wanted: float = self.shortest_edge
        if self.longest_edge and long / short * wanted > self.longest_edge:
            wanted = self.longest_edge * short / long
        if round(wanted) == short:
            return size
        short, long = max(round(wanted), 1), int(wanted * long / short)
        return (short, long) if size[0] <= size[1] else (long, short)
