"""What the steps on plain images share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from qpbridge.errors import InputError, listing
from qpbridge.objects.geojson import read_geojson
from qpbridge.objects.ownership import own_ids
from qpbridge.outputs import file_name
from qpbridge.slides import SUFFIXES
from qpbridge.study.images import Image, calibrated, find_images, recorded_pixel_size


@dataclass
class Done:
    said: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def named_images(sources: Sequence[Path]) -> dict[str, Image]:
    """The images of these files, folders and projects, by the name that their results take."""
    images = find_images(sources)
    for image in images:
        if image.slide is None:
            raise InputError(f"{image.name} is not a slide. Give one of {', '.join(sorted(SUFFIXES))}.")
        image.pixels()
    stems = [Path(i.name).stem if Path(i.name).suffix.lower() in SUFFIXES else i.name for i in images]
    counts = Counter(map(str.casefold, stems))
    named = {
        file_name(i.name if counts[s.casefold()] > 1 else s): i for s, i in zip(stems, images, strict=True)
    }
    if len({name.casefold() for name in named}) < len(images):
        raise InputError(
            f"The names of {listing(image.name for image in images)} differ only in case. Rename them."
        )
    return named


def check_replaceable(names: Iterable[str], out: Path, object_type: str) -> None:
    """A slide's GeoJSON may well be the user's own annotations, or what another command found."""
    for path in filter(Path.exists, (out / f"{name}.geojson" for name in names)):
        objects = read_geojson(path)
        if len(own_ids(objects)) < len(objects) or (objects["object_type"] != object_type).any():
            raise InputError(f"{path} holds objects of yours, and would be replaced. Give another --out.")


def with_pixel_size(image: Image, pixel_size_um: float | None) -> Image:
    return calibrated(replace(image, pixel_size_um=pixel_size_um) if pixel_size_um else image)


def pixel_size_if_any(image: Image, pixel_size_um: float | None) -> float | None:
    """A size that no scanner gives is that of a printer, and says nothing."""
    try:
        return with_pixel_size(image, pixel_size_um).pixel_size_um
    except InputError:
        recorded_pixel_size(image)  # an unreadable file is still an error
        return pixel_size_um
