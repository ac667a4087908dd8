"""The marks that tables and figures put on a model that knew more than the clicks."""

from collections.abc import Collection

from testbed.core.privileges import DISTORTED_GAMMA, TRUE_GAMMA, Privileges


def marked(title: str, given: Collection[Privileges]) -> str:
    """Add * for θ, ¶ for impressions, § for a random sample, and ** for a model that is only a yardstick."""
    if any(each.is_reference for each in given):
        stars = "**"
    elif any(each.theta for each in given):
        stars = "*"
    else:
        stars = ""
    pilcrow = "¶" if any(each.impressions for each in given) else ""
    section = "§" if any(each.random_sample for each in given) else ""
    return f"{title} {stars}{pilcrow}{section}".rstrip()


def marks_key(given: Collection[Privileges]) -> str:
    """Explain those marks, in sentences that follow a caption."""
    key = ""
    if any(each.distorted for each in given):
        key += " * Given the true θ, or a distortion of it."
    elif any(each.theta for each in given):
        key += " * Given the true θ."
    if any(each.impressions for each in given):
        key += " ¶ Given the impressions: what was shown and not clicked."
    if any(each.random_sample for each in given):
        key += " § Given the outcomes of a random sample."
    secrets = {
        "the true γ": any(TRUE_GAMMA in each for each in given),
        "a distorted γ": any(DISTORTED_GAMMA in each for each in given),
        "the world's own prior": any(each.prior for each in given),
    }
    told = " or ".join(secret for secret, is_told in secrets.items() if is_told)
    return f"{key} ** Given {told}." if told else key
