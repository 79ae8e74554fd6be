"""Simulated slides, as pyramidal TIFF files."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from qpanalysis.arrays import Rgb
from qpanalysis.registration import Rigid
from qpanalysis.simulation import GLASS, Biology, SimulatedCore
from qpbridge.pipeline.cache import Known
from qpbridge.pipeline.runner import scratch_runner

PIXEL_SIZE_UM = 0.5
CORE_DIAMETER_UM = 250.0
_GAP_PX = 60

Place = tuple[int, int]


def write_slide(path: Path, number: int, cores: Mapping[Place, tuple[Biology, int, float | None]]) -> None:
    """The `number`th section of a block. A core is its biology, its seed, and its positive share for IHC."""
    generator = np.random.default_rng([number, *(seed for _, seed, _ in cores.values())])
    side = round(1.2 * CORE_DIAMETER_UM / PIXEL_SIZE_UM)
    pitch, margin = side + _GAP_PX, 4 * _GAP_PX
    slide = np.empty((*(np.max([*cores], axis=0) + 1) * pitch + 2 * margin, 3), np.uint8)
    slide[:] = GLASS
    for place, (biology, seed, positive_share) in cores.items():
        pose = Rigid(generator.normal(0, 8), *generator.uniform(-8, 8, 2))
        core = SimulatedCore(biology, CORE_DIAMETER_UM, seed)
        top, left = np.array(place) * pitch + margin + generator.integers(0, _GAP_PX // 2, 2)
        section = core.section(number, PIXEL_SIZE_UM, positive_share=positive_share, pose=pose)
        slide[top : top + side, left : left + side] = section.image
    write_pyramid(path, slide)


def write_all(jobs: Mapping[Path, partial[None]], workers: int | None) -> None:
    with scratch_runner(workers) as runner:
        tasks = {path: partial(_write, Known(job, path.name)) for path, job in jobs.items()}
        runner.run_or_stop("Simulating slides", tasks)


def _write(job: Known[partial[None]]) -> bool:
    job.value()
    return True


def write_pyramid(path: Path, pixels: Rgb, pixel_size_um: float = PIXEL_SIZE_UM) -> None:
    with tifffile.TiffWriter(path) as file:
        for downsample in (1, 4, 16):
            file.write(
                np.asarray(Image.fromarray(pixels).reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 85},
                subfiletype=int(downsample > 1),
                resolution=(1e4 / pixel_size_um / downsample,) * 2,
                resolutionunit="CENTIMETER",
                description="Simulated by qpbridge",
                metadata=None,
                maxworkers=1,
            )
