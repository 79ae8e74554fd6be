"""Simulated slides whose cores and nuclei are known, and a tiny network for StarDist."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import tifffile
from onnx import TensorProto, helper, numpy_helper

from qpanalysis.simulation import GLASS, Biology, SimulatedCore


@dataclass
class Tma:
    path: Path
    centres: dict  # of the cores that are there, by label, in pixels
    nuclei: np.ndarray  # in pixels
    classes: np.ndarray
    positive: np.ndarray


def save_slide(path, pixels):
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="zlib", photometric="rgb")
    return path


def save_damaged(source, path):
    """A pyramid that opens, but has one unreadable tile at full resolution."""
    pixels = tifffile.imread(source)
    with tifffile.TiffWriter(path) as file:
        for level, step in enumerate([1, 8]):
            file.write(pixels[::step, ::step], tile=(256, 256), compression="zlib", subfiletype=level)
    with tifffile.TiffFile(path) as file:
        offset = file.pages[0].dataoffsets[2 * file.pages[0].chunked[1] + 2]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(100))
    return path


def simulate_tma(path, plan, diameter_um, pixel_size_um, positive_share=None, paint=lambda pixels: pixels):
    """`plan` has a text for each row, with `o` for a core."""
    pitch = round(1.4 * diameter_um / pixel_size_um)
    pixels = np.full(((len(plan) + 1) * pitch, (len(plan[0]) + 1) * pitch, 3), GLASS, np.uint8)
    centres, sections = {}, []
    for row, column in np.argwhere(np.array([list(line) for line in plan]) == "o"):
        core = SimulatedCore(Biology(), diameter_um, int(10 * row + column))
        section = core.section(0, pixel_size_um, positive_share=positive_share)
        side = len(section.image)
        left, top = (np.array([column, row]) + 1) * pitch - side // 2
        pixels[top : top + side, left : left + side] = section.image
        centres[f"{'ABCDEF'[row]}-{column + 1}"] = np.array([left, top]) + side / 2
        sections.append(section)
    placed = zip(sections, centres.values(), strict=True)
    return Tma(
        save_slide(path, paint(pixels)),
        centres,
        np.vstack([section.centres_um / pixel_size_um + centre for section, centre in placed]),
        np.concatenate([section.classes for section in sections]),
        np.concatenate([section.positive for section in sections]),
    )


def save_network(path, channels=3):
    """Built by hand, not trained: a disc with a radius of 10 px wherever green is dark over a few pixels."""
    bell = np.exp(-(np.arange(-5, 6) ** 2) / 12)
    weights = np.zeros((17, channels, 11, 11), np.float32)
    weights[0, 1] = -10 * np.outer(bell, bell) / bell.sum() ** 2
    constants = {"weights": weights, "bias": np.float32([2.6, *[20] * 16])}
    constants["scale"] = np.float32([1, *[10] * 16]).reshape(17, 1, 1, 1)
    nodes = [
        helper.make_node("Conv", ["image", "weights", "bias"], ["dark"], kernel_shape=[11, 11], pads=[5] * 4),
        helper.make_node("Sigmoid", ["dark"], ["unit"]),
        helper.make_node("Conv", ["unit", "scale"], ["output"], kernel_shape=[1, 1], group=17),
    ]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, channels, 256, 256])
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, 17, 256, 256])
    stored = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "dark_spots", [image], [output], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path
