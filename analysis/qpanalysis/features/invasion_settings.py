"""The thresholds of the set `invasion`. The paper gives only the width of a crack."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from qpanalysis.features.feature_set import Settings

_Positive = Annotated[float, Field(gt=0)]


class InvasionSettings(Settings):
    pixel_size_um: Annotated[float, Field(ge=0.2, le=2)] = 0.74
    """The resolution at which crops are measured."""
    crop_px: Annotated[int, Field(ge=64, le=4096)] = 700
    """The side of a crop. Whole crops are centred on the window, so a field of 2,048 px gives four."""
    most_crops: Annotated[int, Field(ge=1)] = 32
    """Of one region, evenly spread."""
    flatten: bool = True
    """Whether to even out the lighting, by the bare glass. Evenly white glass changes nothing."""
    white: Annotated[float, Field(gt=0, lt=255)] = 220
    """The grey above which a pixel is not tissue."""
    widest_crack_um: Annotated[float, Field(ge=4)] = 30
    """White that a disc this wide fits in is a space, and no crack."""
    least_crack_um2: _Positive = 2.7
    """Smaller specks of white are not counted."""
    nucleus_um2: tuple[_Positive, _Positive] = (10, 250)
    """The least and the greatest area of a nucleus."""
    least_tumour_nucleus_um2: _Positive = 30
    """Smaller nuclei do not make a nest."""
    nest_cover: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The share of the nearby tissue that such nuclei cover in a nest. Annotations of class Nest go first."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.nucleus_um2[0] >= self.nucleus_um2[1]:
            raise ValueError("nucleus_um2 must give the least area, and then a greater one")
        return self
