"""A user's own tile classifier, as an ONNX file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from qpanalysis.arrays import Floats, Rgb
from qpanalysis.errors import AnalysisError

_CONTRACT = (
    "it must take one float image of 1 × 3 × height × width, with RGB from 0 to 1, and give a probability, "
    "or two that add up to 1 with the positive class second"
)


class TileModel:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._path = path
        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options)
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise AnalysisError(f"{path} cannot be read as an ONNX model: {error}") from error
        self._input = self._session.get_inputs()[0]
        self.probabilities([np.full((100, 100, 3), 200, np.uint8)])

    def probabilities(self, tiles: Iterable[Rgb]) -> Floats:
        """A model of a fixed size gets the tiles resized."""
        return np.array([self._probability(tile) for tile in tiles])

    def _probability(self, tile: Rgb) -> float:
        size = self._input.shape[:1:-1]
        if len(size) == 2 and all(isinstance(side, int) for side in size):
            tile = np.asarray(Image.fromarray(tile).resize(tuple(size), Image.Resampling.BILINEAR))
        batch = tile.transpose(2, 0, 1)[None].astype(np.float32) / 255
        try:
            given = np.ravel(self._session.run(None, {self._input.name: batch})[0])
        except Exception as error:
            raise AnalysisError(f"{self._path} did not run ({error}); {_CONTRACT}") from error
        shares = len(given) == 1 or (len(given) == 2 and np.isclose(given.sum(), 1, atol=1e-3))
        if not (shares and ((given >= 0) & (given <= 1)).all()):
            raise AnalysisError(f"{self._path} gave {given[:3].round(2).tolist()}; {_CONTRACT}")
        return float(given[-1])
