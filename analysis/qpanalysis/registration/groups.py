"""Which sections were cut close together, judged as in Mi et al. 2021 by the areas of their cores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from qpanalysis.arrays import Floats, Integers
from qpanalysis.errors import AnalysisError

_FEWEST_SECTIONS = 4
_FEWEST_CORES = 10
_LEAST_T = 4.0  # high, as the groups were chosen on the very areas that test them


@dataclass(frozen=True)
class SectionGroups:
    groups: list[list[str]]  # each with its reference first
    reason: str
    embedding: pd.DataFrame  # t-SNE's x and y for each section; NaN if there was too little to embed
    correlations: pd.DataFrame  # Pearson's, of core areas, section by section
    within: float  # the mean correlation of sections in one group
    between: float  # and of those in different groups


def group_sections(areas: pd.DataFrame, *, references: Sequence[str] = (), seed: int = 0) -> SectionGroups:
    """Group the columns of a table of tissue areas that has a row for each core, NaN or 0 where it is lost.

    t-SNE and k-means always find groups. They stand only if areas correlate clearly better within them
    than between them; otherwise all the sections are one group. A group's reference is the first of
    `references` in it, or else the section most like the others.
    """
    if not areas.columns.is_unique or areas.columns.empty:
        raise AnalysisError("the table of areas needs one column for each section, each with its own name")
    areas = areas.sort_index().sort_index(axis=1).astype(float)  # so that their order changes nothing
    complete, sections = areas[(areas > 0).all(axis=1)], areas.columns
    correlations, labels = complete.corr(), np.zeros(len(sections), int)
    embedding = np.full((len(sections), 2), np.nan)
    enough = (
        len(sections) >= _FEWEST_SECTIONS and len(complete) >= _FEWEST_CORES and (complete.std() > 0).all()
    )
    reason = f"one group: grouping needs {_FEWEST_SECTIONS} sections and {_FEWEST_CORES} varied cores on all"
    if enough:
        profiles = ((complete - complete.mean()) / complete.std()).to_numpy().T
        embedding, found = _cluster(profiles, seed)
        if _separation(profiles, found) >= _LEAST_T:
            labels, reason = found, f"found by t-SNE and k-means on the areas of {len(complete)} cores"
        else:
            reason = "one group: areas correlate no better within the groups found than between them"

    pairs = pd.Series(correlations.to_numpy()[np.triu_indices(len(sections), 1)])
    together = pdist(labels[:, None]) == 0
    groups = []
    for label in pd.unique(labels):
        members = sections[labels == label]
        central = (
            correlations.loc[members, members].sum().round(9).sort_values(ascending=False, kind="stable")
        )
        preferred = [name for name in references if name in members]
        groups.append(list(dict.fromkeys([*preferred, *central.index])))
    drawing = pd.DataFrame(embedding, sections, ["x", "y"])
    return SectionGroups(
        groups, reason, drawing, correlations, pairs[together].mean(), pairs[~together].mean()
    )


def _cluster(profiles: Floats, seed: int) -> tuple[Floats, Integers]:
    """The embedding, and of its k-means partitions the one with the best silhouette on the areas."""
    from sklearn.cluster import KMeans
    from sklearn.manifold import TSNE
    from sklearn.metrics import silhouette_score

    perplexity = max(1.5, (len(profiles) - 1) / 3)
    embedding = TSNE(
        perplexity=perplexity, method="exact", learning_rate=10, early_exaggeration=4, random_state=seed
    ).fit_transform(profiles)
    counts = range(2, len(profiles) // 2 + 1)
    partitions = [KMeans(k, n_init=10, random_state=seed).fit_predict(embedding) for k in counts]
    return embedding, max(partitions, key=lambda labels: silhouette_score(profiles, labels))


def _separation(profiles: Floats, labels: Integers) -> float:
    """Student's t, over cores, of how much more an area differs between groups than within them."""
    first, second = np.triu_indices(len(labels), 1)
    differences, together = np.abs(profiles[first] - profiles[second]), labels[first] == labels[second]
    excess = differences[~together].mean(axis=0) - differences[together].mean(axis=0)
    return float(excess.mean() * np.sqrt(len(excess)) / max(excess.std(ddof=1), 1e-9))
