"""Which of a study's slides count."""

from collections import defaultdict
from collections.abc import Sequence

from qpbridge.errors import InputError, listing
from qpbridge.study.images import Image
from qpbridge.study.slide_settings import SlideSettings


def choose_slides(
    images: Sequence[Image], settings: SlideSettings
) -> tuple[list[Image], dict[str, list[str]]]:
    """Those to use, and the names of the others by reason."""
    unwanted = {kind.casefold() for kind in settings.leave_out}
    reasons = {i.name: f"a {i.sample} sample" for i in images if (i.sample or "").casefold() in unwanted}
    first_blocks: dict[str, str] = {}
    for image in sorted(images, key=lambda image: image.name) if settings.several == "first" else ():
        counts = image.patient is not None and image.name not in reasons
        if counts and first_blocks.setdefault(str(image.patient), image.block) != image.block:
            reasons[image.name] = "not the patient's first slide"
    left_out = defaultdict(list)
    for name, reason in reasons.items():
        left_out[reason].append(name)
    if len(reasons) == len(images):
        raise InputError(
            f"Every slide is left out, as {listing(left_out)}. Change `leave_out` under [slides]."
        )
    return [image for image in images if image.name not in reasons], dict(left_out)
