"""A project's list of images, read from and written to `project.qpproj` without QuPath."""

import json
import logging
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qpbridge.errors import InputError, listing
from qpbridge.qupath.slide_paths import locate, recorded_path

if TYPE_CHECKING:
    from qpbridge.slides import Slide

_LARGEST_JSON_BYTES, _LARGEST_DATA_BYTES = 2**30, 16 * 2**30
_BIO_FORMATS = "qupath.lib.images.servers.bioformats.BioFormatsServerBuilder"
_OPENSLIDE = "qupath.lib.images.servers.openslide.OpenslideServerBuilder"
_IMAGEJ = "qupath.imagej.images.servers.ImageJServerBuilder"
_TRANSFORMS = {
    "rotated": "rotated",
    "flipped": "flipped",
    "cropped": "cropped",
    "affine": "flipped, rotated or scaled by an affine transform",
    "sparse": "assembled from parts of other images",
    "swapRedBlue": "shown with its colour channels reordered",
    "sliced": "cut from a stack of several planes",
    "z_projected": "projected from several planes",
    "z_concatenated": "stacked from several planes",
}
_CLASS_COLOURS = {"Tumor": 0xC80000, "Stroma": 0x96C896, "Immune cells": 0xA05AA0, "Ignore*": 0xB4B4B4}
_OPAQUE = -(2**24)  # Java's colours are signed ARGB


@dataclass(frozen=True)
class ProjectImage:
    """One entry of a project."""

    project: Path  # the .qpproj
    entry_id: int
    name: str
    metadata: dict[str, str] = field(hash=False)
    slide: Path | None  # on this machine, else as recorded; None unless the image is one local file
    size: tuple[int, int] | None
    pixel_size_um: tuple[float, float] | None
    unsupported: str | None  # why the slide file's pixels are not the ones that the objects lie on
    server_builder: dict[str, Any] = field(hash=False, repr=False)

    @property
    def data_file(self) -> Path:
        """Where the objects are saved. It does not exist until the image has been saved once."""
        if self.server_builder:
            return self.project.parent / "data" / str(self.entry_id) / "data.qpdata"
        # QuPath 0.1 named the file after the image.
        return self.project.parent / "data" / (re.sub(r"[/\\]", "", self.name) + ".qpdata")

    def check_data_file(self) -> None:
        """Refuse one that is too large, before any of it is read."""
        if self.data_file.exists():
            _check_size(self.data_file, _LARGEST_DATA_BYTES)


def find_project(path: Path) -> Path | None:
    """The `.qpproj` that `path` is or holds."""
    if not path.is_dir():
        return path if path.suffix.lower() == ".qpproj" else None
    found = sorted(file for file in path.glob("*.qpproj") if not file.name.startswith("."))
    if len(found) > 1:
        raise InputError(f"{path} holds several projects: {listing(f.name for f in found)}. Name one.")
    return found[0] if found else None


def project_file(path: Path) -> Path:
    """As `find_project`, but there must be one."""
    project = find_project(path)
    if project is None or not project.is_file():
        raise InputError(f"{path} is not a QuPath project. Give a .qpproj file, or the folder that holds it.")
    return project.resolve()


def read_project(path: Path, slide_folders: Sequence[Path] = ()) -> list[ProjectImage]:
    """The images of a project. Moved slides are also looked for in and below `slide_folders`."""
    project = project_file(path)
    try:
        content = _read_json(project)
        if "images" not in content and "createTimestamp" not in content:
            raise ValueError("it has no list of images")
        entries = content.get("images", [])
        paths = [_slide_path(entry, project) for entry in entries]
        was_at = recorded_path(content["uri"], project) if "uri" in content else None
        slides = locate(filter(None, paths), project, was_at, slide_folders)
        return [
            _image(project, number, entry, slides[path] if path else None)
            for number, (entry, path) in enumerate(zip(entries, paths, strict=True), 1)
        ]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{project} cannot be read ({error.strerror}). Check the path.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{project} is damaged ({type(error).__name__}: {error}). "
            f"Restore it from {project.name}.backup or from your own copy."
        ) from error


def _check_size(path: Path, most_bytes: int) -> None:
    if not path.is_file() or path.stat().st_size > most_bytes:
        raise InputError(f"{path} is not a file of up to {most_bytes // 2**30} GB. Split it, or restore it.")


def _read_json(path: Path) -> Any:
    _check_size(path, _LARGEST_JSON_BYTES)
    return json.loads(path.read_bytes())


def _image(project: Path, number: int, entry: dict[str, Any], slide: Path | None) -> ProjectImage:
    builder = entry.get("serverBuilder", {})
    entry_id = int(entry.get("entryID", number))
    recorded = _recorded(builder)
    return ProjectImage(
        project=project,
        entry_id=entry_id,
        name=str(entry.get("imageName") or entry.get("name") or (slide.name if slide else entry_id)),
        metadata={key: str(text) for key, text in (entry.get("metadata") or {}).items() if text is not None},
        slide=slide,
        size=(int(recorded["width"]), int(recorded["height"])) if recorded else None,
        pixel_size_um=_latest_pixel_size(project, entry_id, builder),
        unsupported=_unsupported(builder, entry.get("path", "")),
        server_builder=builder,
    )


def _layers(builder: dict[str, Any]) -> list[dict[str, Any]]:
    """A builder and those that it wraps, outermost first."""
    return [builder, *_layers(builder["builder"])] if "builder" in builder else [builder]


def _recorded(builder: dict[str, Any]) -> dict[str, Any]:
    return next((layer["metadata"] for layer in _layers(builder) if layer.get("metadata")), {})


def _slide_path(entry: dict[str, Any], project: Path) -> str | None:
    uri = _layers(entry.get("serverBuilder", {}))[-1].get("uri") or entry.get("path", "").partition("::")[0]
    is_remote = re.match(r"(?!file:)[\w+.-]{2,}:", uri)
    return recorded_path(uri, project) if uri and not is_remote else None


def _pixel_size(builder: dict[str, Any]) -> tuple[float, float] | None:
    calibration = _recorded(builder).get("pixelCalibration", {})
    sides = [calibration.get(side, {}) for side in ("pixelWidth", "pixelHeight")]
    if any(side.get("unit") not in ("µm", "\u03bcm", "um") for side in sides):
        return None
    width, height = (float(side["value"]) for side in sides)
    return (width, height) if width > 0 and height > 0 else None


def _latest_pixel_size(project: Path, entry_id: int, builder: dict[str, Any]) -> tuple[float, float] | None:
    """Saving an image writes a new calibration to `server.json` at once, but to the project only later."""
    listed = _pixel_size(builder)
    server = project.parent / "data" / str(entry_id) / "server.json"
    try:
        saved = _pixel_size(_read_json(server))
    except (OSError, ValueError):  # QuPath itself never reads this file
        return listed
    if saved in (None, listed):
        return listed
    latest = saved if server.stat().st_mtime > project.stat().st_mtime else listed
    logging.getLogger(__name__).warning(
        f"{project} gives image {entry_id} a pixel size of {listed}, but {server} gives {saved}. "
        f"Using the newer, {latest}. To settle it, set the pixel size in QuPath and save."
    )
    return latest


def _unsupported(builder: dict[str, Any], early_path: str) -> str | None:
    *wrappers, source = _layers(builder)
    for layer in [*wrappers, source]:
        kind = layer.get("builderType", "uri")
        if kind not in ("uri", "pyramidize") and layer.get("rotation") != "ROTATE_NONE":
            return f"it is {_TRANSFORMS.get(kind, f'transformed ({kind})')} in QuPath"
    recorded = _recorded(builder)
    if (planes := recorded.get("sizeZ", 1) * recorded.get("sizeT", 1)) > 1:
        return f"it has {planes} planes (z-slices or time points)"
    series = re.search(r"--series[ =](\S+)", " ".join(source.get("args", [])))
    series = series or re.search("::(.+)", early_path)
    if series and series[1] != "0":
        return f"it is series {series[1]} of its file, not the first"
    if not source.get("uri", "file:").startswith("file:"):
        return "it is on a server, not in a file"
    return None


def create_project(
    folder: Path,
    slides: Sequence[Path],
    metadata: Sequence[Mapping[str, str]] | None = None,
    pixel_size_um: float | None = None,
) -> Path:
    """A new project of RGB slides, with no objects. Returns its `.qpproj`.

    `metadata` has an item for each slide. `pixel_size_um` overrides what the files record.
    """
    if existing := folder.is_dir() and find_project(folder):
        raise InputError(f"{existing} already exists. Choose another folder.")
    project = folder.resolve() / "project.qpproj"
    images = [
        {
            "serverBuilder": _new_builder(slide.resolve(), pixel_size_um),
            "entryID": number,
            "randomizedName": str(uuid.uuid4()),
            "imageName": slide.name,
            "metadata": dict(values),
        }
        for number, (slide, values) in enumerate(zip(slides, metadata or [{}] * len(slides), strict=True), 1)
    ]
    now_ms = round(time.time() * 1000)
    content = {
        "version": "0.5.1",
        "createTimestamp": now_ms,
        "modifyTimestamp": now_ms,
        "uri": _java_uri(project),
        "lastID": len(images),
        "images": images,
    }
    classes = [{"name": name, "color": _OPAQUE + rgb} for name, rgb in _CLASS_COLOURS.items()]
    (folder / "classifiers").mkdir(parents=True, exist_ok=True)
    (folder / "classifiers" / "classes.json").write_text(json.dumps({"pathClasses": classes}), "utf-8")
    project.write_text(json.dumps(content, indent=2), "utf-8")
    return project


def _java_uri(path: Path) -> str:
    return re.sub("^file:///", "file:/", path.as_uri())


def _reader(slide: "Slide") -> tuple[str, list[tuple[float, tuple[int, int]]]]:
    """QuPath's reader for the file, and the scale and size of each level, which it asks for by number."""
    import openslide

    if slide.suits_bio_formats:
        return _BIO_FORMATS, [(level.scale, level.size) for level in slide.levels]
    if not openslide.OpenSlide.detect_format(slide.path):
        return _IMAGEJ, [(1.0, (slide.width, slide.height))]
    with openslide.OpenSlide(slide.path) as reader:
        scales = reader.level_downsamples
    return _OPENSLIDE, [
        (scale, (round(slide.width / scale), round(slide.height / scale))) for scale in scales
    ]


def _new_builder(path: Path, pixel_size_um: float | None) -> dict[str, Any]:
    from qpbridge.slides import Slide  # late, so that listing a project's images stays quick

    slide = Slide(path)
    provider, levels = _reader(slide)
    tile = (slide.width, slide.height) if provider == _IMAGEJ else (256, 256)
    sides = (pixel_size_um, pixel_size_um) if pixel_size_um else slide.pixel_size_um
    width, height = ({"value": side, "unit": "µm" if sides else "px"} for side in sides or (1.0, 1.0))
    colours = {"Red": 0xFF0000, "Green": 0x00FF00, "Blue": 0x0000FF}
    metadata = {
        "name": path.name,
        "width": slide.width,
        "height": slide.height,
        "sizeZ": 1,
        "sizeT": 1,
        "channelType": "DEFAULT",
        "isRGB": True,
        "pixelType": "UINT8",
        "levels": [{"downsample": scale, "width": size[0], "height": size[1]} for scale, size in levels],
        "channels": [{"name": name, "color": _OPAQUE + rgb} for name, rgb in colours.items()],
        "pixelCalibration": {
            "pixelWidth": width,
            "pixelHeight": height,
            "zSpacing": {"value": 1.0, "unit": "z-slice"},
            "timeUnit": "SECONDS",
            "timepoints": [],
        },
        "preferredTileWidth": tile[0],
        "preferredTileHeight": tile[1],
    }
    uri = _java_uri(path)
    return {"builderType": "uri", "providerClassName": provider, "uri": uri, "args": [], "metadata": metadata}
