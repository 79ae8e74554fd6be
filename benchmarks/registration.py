"""Registration, its verdict and quality control, on real sections and on copies with known changes.

QPBRIDGE_TEST_DATA=... python benchmarks/registration.py [PART ...] [--cases N] [--seed S] [--each]
"""

import argparse
import io
import itertools
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree
from section_pairs import (
    CORE_UM,
    DATA,
    LUNG_UM,
    Warped,
    centres_of,
    landmarks_of,
    lung_pairs,
    real_cores,
    recoloured,
    sampled,
    section_of,
    torn,
)

from qpanalysis.quality import QualityLimits, blurred_share, folded_share, measure_section
from qpanalysis.registration import Rigid, TissueSection, Transform, assess, register
from qpanalysis.registration.transforms import turn
from qpanalysis.segmentation import estimate_background
from qpanalysis.simulation import GLASS, Biology, Picture, SimulatedCore
from qpbridge.slides import Slide


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def show(table, options):
    table = pd.DataFrame(table)
    if options.each:
        print(table.round(2).to_string())
    return table


def landmarks(options):
    """The median distance between landmarks, in per cent of the fixed image's diagonal."""
    for um, he_fixed in ((LUNG_UM, True), (None, True), (None, False)):
        rows = []
        for paths in lung_pairs(he_fixed=he_fixed):
            fixed, moving = (TissueSection.of_image(Slide(path), um) for path in paths)
            found, seconds = timed(register, fixed, moving)
            truth, points = map(landmarks_of, paths)
            distance = np.median(np.linalg.norm(found.transform.to_fixed(points) - truth, axis=1))
            error = 100 * distance / np.hypot(fixed.source.width, fixed.source.height)
            rows.append({"error": error, "um": distance * LUNG_UM, "seconds": seconds, **vars(found.verdict)})
        table = show(rows, options)
        print(
            f"landmarks, {'H&E' if he_fixed else 'IHC'} fixed, pixel size {um}: {table.error.mean():.3f}% "
            f"{table.error.round(2).tolist()}, "
            f"{table.passed.sum()} of {len(table)} passed, {table.seconds.median():.2f} s a pair"
        )


def turned_wrongly(fixed, transform, generator):
    """The transform, followed by a turn of 5° to 355° about the middle of the fixed tissue."""
    middle, extra = shapely.get_coordinates(fixed.tissue.centroid)[0], turn(generator.uniform(5, 355))
    return Transform(extra @ transform.linear, extra @ (transform.shift - middle) + middle)


def rate(flags):
    return f"{np.sum(flags)} of {len(flags)}"


def cores(options):
    """Warped cores: accuracy, and the verdict on them, on wrong angles and on two different cores."""
    generator, rows, count = np.random.default_rng(options.seed), [], len(real_cores())
    for case in range(options.cases):
        pair = Warped(case, options.seed)
        fixed, moving = pair.fixed, pair.moving
        other, glass = real_cores()[(case + generator.integers(1, count)) % count]
        stranger = section_of(torn(other, glass, generator)[0] if case % 2 else other, CORE_UM, glass)
        if case % 4 == 3:
            fixed, moving, stranger = (replace(s, pixel_size_um=None) for s in (fixed, moving, stranger))
        found, seconds = timed(register, fixed, moving)
        errors, different = pair.errors_um(found.transform.to_fixed), register(stranger, moving).verdict
        wrong = assess(fixed, moving, turned_wrongly(fixed, found.transform, generator))
        rows.append(
            {
                "median_um": np.median(errors),
                "p95_um": np.percentile(errors, 95),
                "within": np.mean(errors <= 5),
                "shared_dice": pair.shared_dice(found.transform),
                "seconds": seconds,
                "model": found.model,
                **{name: getattr(found.verdict, name) for name in ("passed", "dice", "evidence", "error_px")},
                "different": different.passed,
                "different_evidence": different.evidence,
                "different_dice": different.dice,
                "wrong": wrong.passed,
                "wrong_evidence": wrong.evidence,
            }
        )
    table = show(rows, options)
    good = table.median_um <= 5
    print(
        f"warped cores: {table.within.mean():.1%} of points within 5 µm; {rate(table.p95_um <= 5)} cores "
        f"have 95% of theirs within; median error {table.median_um.median():.2f} µm; Dice at least 0.95 in "
        f"{rate(table.shared_dice >= 0.95)}, lowest {table.shared_dice.min():.3f}; "
        f"{table.seconds.median():.2f} s a pair\n"
        f"verdict: passes {rate(table.passed[good])} good pairs and {rate(table.passed[~good])} others; "
        f"rejects {rate(~table.different)} of different cores (most {table.different_evidence.max():.1f}; "
        f"median Dice {table.different_dice.median():.2f}) and {rate(~table.wrong)} at a wrong angle "
        f"(most {table.wrong_evidence.max():.1f})"
    )


def punched(path, centre, radius_px, linear):
    """A disc of a section on bare glass, and the map from the section's pixels to the disc's."""
    pixels = np.asarray(Image.open(path))
    glass, middle = estimate_background(Picture(pixels)), round(1.15 * radius_px)
    offsets = centres_of(np.empty((2 * middle, 2 * middle))) - middle
    disc = sampled(pixels, offsets @ linear + centre, glass)
    disc[np.linalg.norm(offsets, axis=2) > radius_px] = glass
    return section_of(disc, LUNG_UM, glass), lambda points: (points - centre) @ linear.T + middle


def punches(options):
    """Discs of 1 mm cut from the real serial sections: cores whose sections truly differ."""
    generator, rows, radius = np.random.default_rng(options.seed), [], 500 / LUNG_UM
    for paths in itertools.islice(itertools.cycle(list(lung_pairs())), options.cases):
        truth, points = map(landmarks_of, paths)
        distances = np.linalg.norm(truth[:, None] - truth, axis=2)
        near = distances < 0.9 * radius
        chosen = generator.choice(np.flatnonzero(near.sum(axis=1) >= 8))
        inside, elsewhere = near[chosen], generator.choice(np.flatnonzero(distances[chosen] > 2 * radius))
        linear = turn(generator.uniform(0, 360), generator.random() < 0.5)
        fixed, onto_fixed = punched(paths[0], truth[inside].mean(axis=0), radius, np.eye(2))
        moving, onto_moving = punched(paths[1], points[inside].mean(axis=0), radius, linear)
        found = register(fixed, moving)
        misses = found.transform.to_fixed(onto_moving(points[inside])) - onto_fixed(truth[inside])
        different = register(punched(paths[0], truth[elsewhere], radius, np.eye(2))[0], moving).verdict
        rows.append(
            {
                "landmarks_um": np.median(np.linalg.norm(misses, axis=1)) * LUNG_UM,
                "model": found.model,
                **{name: getattr(found.verdict, name) for name in ("passed", "dice", "evidence", "error_um")},
                "different": different.passed,
                "different_evidence": different.evidence,
            }
        )
    table = show(rows, options)
    right, passed = table.landmarks_um < 50, table[table.passed]
    print(
        f"punches: {rate(right)} within 50 µm, median {table.landmarks_um.median():.0f} µm; the verdict "
        f"passes {rate(table.passed[right])} of those and {rate(table.passed[~right])} others, and rejects "
        f"{rate(~table.different)} of different discs (most evidence {table.different_evidence.max():.1f}); "
        f"in those passed, the median error is {passed.landmarks_um.median():.0f} µm, at most "
        f"{passed.landmarks_um.max():.0f}, and the verdict's {passed.error_um.median():.0f}"
    )


def nuclei(options):
    """Simulated sections that cut different nuclei and only moved: does a warp draw nuclei together?"""
    generator, rows = np.random.default_rng(options.seed), []
    for case in range(max(1, options.cases // 4)):
        diameter_um = (300, 600, 1000, 1500)[case % 4]
        core = SimulatedCore(Biology(), diameter_um, 1000 * options.seed + case)
        pose = Rigid(generator.uniform(-180, 180), *generator.uniform(-15, 15, 2))
        he, ihc = core.section(0, 1.0), core.section(1, 1.0, positive_share=0.4, pose=pose)
        found = register(*(section_of(section.image, 1.0, GLASS) for section in (he, ihc)))
        moved = found.transform.to_fixed(ihc.centres_um + core.side_um / 2) - core.side_um / 2
        truth = Rigid(-pose.angle_deg)(ihc.centres_um - [pose.x_um, pose.y_um])
        pairs = [KDTree(he.centres_um).count_neighbors(KDTree(p), [3, 5, 10, 20]) for p in (moved, truth)]
        error = np.median(np.linalg.norm(moved - truth, axis=1))
        rows.append([found.verdict.passed, found.model == "nonrigid", error, *pairs[0] / pairs[1]])
    table = show(rows, options)
    print(
        f"nuclei: {rate(table[0])} passed, {table[1].sum()} bent, mean error {table[2].mean():.1f} µm; pairs "
        f"within 3, 5, 10 and 20 µm, over the true number: {table.iloc[:, 3:].mean().round(3).tolist()}"
    )


def by_simpleitk(fixed, moving, shrink):
    """The paper's settings. Returns the map from the moving image's pixels to the fixed image's."""
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    greys = (sitk.GetImageFromArray(np.asarray(Image.fromarray(p).convert("F"))) for p in (fixed, moving))
    images = [sitk.RescaleIntensity(sitk.SmoothingRecursiveGaussian(grey, 1.0), 0, 1) for grey in greys]
    centred = sitk.CenteredTransformInitializerFilter.GEOMETRY
    method = sitk.ImageRegistrationMethod()
    method.SetInitialTransform(sitk.CenteredTransformInitializer(*images, sitk.Euler2DTransform(), centred))
    method.SetMetricAsMattesMutualInformation(50)
    method.SetInterpolator(sitk.sitkLinear)
    # The paper's radius is in radians. A unit of shift is scaled to move as far: half the image's width.
    method.SetOptimizerAsOnePlusOneEvolutionary(100, 1.5e-6, 6.25e-3, 1.05, seed=1)
    method.SetOptimizerScales([1, *[2 / len(fixed)] * 2])
    method.SetShrinkFactorsPerLevel([4 * shrink, 2 * shrink, shrink])
    method.SetSmoothingSigmasPerLevel([2 * shrink, shrink, shrink // 2])
    back = method.Execute(*images).GetInverse()
    return lambda points: np.array([back.TransformPoint(p) for p in (points - 0.5).tolist()]) + 0.5


def rigid(options):
    """Both sides start from pixels in memory. Ours includes finding the glass, the tissue and the verdict."""

    def ours(fixed, moving, method, um):
        sections = (TissueSection.of_image(Picture(pixels), um) for pixels in (fixed, moving))
        return register(*sections, method).transform.to_fixed

    def compare(pixels, um, error):
        row = {}
        for name in ("SimpleITK", "mi2021", "rigid"):
            job = (by_simpleitk, *pixels, 1) if name == "SimpleITK" else (ours, *pixels, name, um)
            to_fixed, row[name, "seconds"] = timed(*job)
            row[name, "error"] = error(to_fixed)
        return row

    def lung(paths):
        pixels, (truth, points) = [np.asarray(Image.open(p)) for p in paths], map(landmarks_of, paths)
        percent = 100 / np.hypot(*pixels[0].shape[:2])
        return compare(
            pixels, LUNG_UM, lambda f: percent * np.median(np.linalg.norm(f(points) - truth, axis=1))
        )

    def core(case):
        pair = Warped(case, options.seed, gentle=True)
        return compare(pair.pixels, CORE_UM, lambda to_fixed: np.median(pair.errors_um(to_fixed)))

    ours(*Warped(0, 0, gentle=True).pixels, "mi2021", CORE_UM)  # loads the compiled loops
    for title, rows in (
        ("serial sections, % of the diagonal", map(lung, list(lung_pairs())[: options.cases])),
        ("cores, µm", map(core, range(min(options.cases, len(real_cores()))))),
    ):
        table = show(list(rows), options)
        for name in ("SimpleITK", "mi2021", "rigid"):
            error, seconds = table[name, "error"], table[name, "seconds"].mean()
            print(
                f"{title}, {name}: mean error {error.mean():.2f}, median {error.median():.2f}, "
                f"{seconds:.2f} s a pair, {table['SimpleITK', 'seconds'].mean() / seconds:.1f}x"
            )


def creased(pixels, glass, generator, um):
    """With a fold: a gently curved band, 80 to 160 µm wide, that lies under one or two more layers."""
    way, middle = turn(generator.uniform(0, 360)), len(pixels) / 2
    points = centres_of(pixels)
    across, along = np.moveaxis((points - middle) @ way, -1, 0) * um
    width = generator.uniform(80, 160)
    band = np.abs(across - generator.uniform(-100, 100) + generator.uniform(0, 5e-4) * along**2) < width / 2
    light = pixels.astype(float)
    for side in (1, -1)[: generator.integers(1, 3)]:
        light[band] *= sampled(pixels, points + side * way[:, 0] * width / um, glass)[band] / glass
    return light.clip(0, 255).astype(np.uint8), band


def out_of_focus(pixels, sigma_px, generator):
    """Blurred, and then given a camera's noise and a JPEG's blocks, as a scanner would."""
    light = ndimage.gaussian_filter(pixels, sigma_px, axes=(0, 1)) + generator.normal(0, 2, pixels.shape)
    file = io.BytesIO()
    Image.fromarray(light.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file))


def quality(options):
    """False alarms on the real cores, as they are and recoloured as H&E; and misses on degraded copies."""
    generator, limits, um, rows = np.random.default_rng(options.seed), QualityLimits(), CORE_UM / 2, []
    for case in range(min(options.cases, 2 * len(real_cores()))):
        pixels, glass = real_cores(um)[case // 2]
        pixels = recoloured(pixels, glass, generator) if case % 2 else pixels
        clean = section_of(pixels, um, glass)
        row, seconds = timed(measure_section, clean)
        row["seconds"] = seconds
        for sigma_um in (1, 2, 4):
            blurred = Picture(out_of_focus(pixels, sigma_um / um, generator))
            row[f"blur_{sigma_um}"] = blurred_share(replace(clean, source=blurred))
        folded, band = creased(pixels, glass, generator, um)
        row["true_fold"] = band[shapely.contains_xy(clean.tissue, *centres_of(pixels).T).T].mean()
        row["fold"] = folded_share(replace(clean, source=Picture(folded)))
        remains, gone = torn(pixels, glass, generator)
        lost = clean.tissue.area - section_of(remains, um, glass).tissue.area
        row["loss_error"] = (lost - clean.tissue.intersection(gone).area) / clean.tissue.area
        rows.append(row)
    table = show(rows, options)
    blurs = {sigma: rate(table[f"blur_{sigma}"] > limits.most_blurred_share) for sigma in (1, 2, 4)}
    over = table[table.true_fold > limits.most_folded_share]
    print(
        f"quality: clean cores are at most {table.folded_share.max():.1%} folded and "
        f"{table.blurred_share.max():.1%} blurred; {table.seconds.median():.2f} s a core\n"
        f"tissue lost: off by at most {table.loss_error.abs().max():.1%} of the core\n"
        f"blur fails, by its sigma in µm: {blurs}\n"
        f"folds: {rate(table.fold > table.true_fold / 2)} found, at a median "
        f"{(table.fold / table.true_fold).median():.0%} of their area; "
        f"{rate(over.fold > limits.most_folded_share)} that are over the limit fail"
    )


PARTS = {part.__name__: part for part in (landmarks, cores, punches, nuclei, rigid, quality)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--cases", type=int, default=90, help="how many pairs each part makes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", action="store_true", help="print every case")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    if not (DATA / "serial-sections").is_dir():
        print("Skipped: the public data sets were not found; set QPBRIDGE_TEST_DATA.")
        sys.exit()
    for name in arguments.parts or PARTS:
        PARTS[name](arguments)
