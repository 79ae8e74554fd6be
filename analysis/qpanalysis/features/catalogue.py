"""Feature sets by name."""

import pkgutil
from importlib.metadata import entry_points

from qpanalysis.errors import AnalysisError
from qpanalysis.features.clustering import CLUSTERING
from qpanalysis.features.embedding import EMBEDDING
from qpanalysis.features.feature_set import FeatureSet
from qpanalysis.features.ihc import IHC
from qpanalysis.features.invasion import INVASION
from qpanalysis.features.measurements import MEASUREMENTS
from qpanalysis.features.morphology import MORPHOLOGY
from qpanalysis.features.populations import POPULATIONS
from qpanalysis.features.texture import TEXTURE

BUILT_IN_SETS = {
    s.name: s for s in (POPULATIONS, CLUSTERING, MORPHOLOGY, TEXTURE, IHC, MEASUREMENTS, INVASION, EMBEDDING)
}
ENTRY_POINT_GROUP = "qpanalysis.feature_sets"


def find_feature_set(name: str) -> FeatureSet:
    """One of ours, one that a package offers as an entry point, or any other as `module:attribute`."""
    if name in BUILT_IN_SETS:
        return BUILT_IN_SETS[name]
    offered = {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
    if name not in offered and ":" not in name:
        known = ", ".join([*BUILT_IN_SETS, *offered])
        raise AnalysisError(
            f"there is no feature set '{name}'; choose from {known}, or give module:attribute"
        )
    try:
        found = pkgutil.resolve_name(offered.get(name, name))
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise AnalysisError(
            f"the feature set '{name}' did not load: {error}; check the name, and that Python can import it"
        ) from error
    if not isinstance(found, FeatureSet):
        raise AnalysisError(f"'{name}' is a {type(found).__name__}; name a qpanalysis.features.FeatureSet")
    if found.name in BUILT_IN_SETS and found is not BUILT_IN_SETS[found.name]:
        raise AnalysisError(f"'{name}' calls itself {found.name}, as a built-in set does; rename it")
    return found
