"""What reports call methods and swept keys."""

from collections.abc import Collection

TITLES = {
    "naive": "Naive",
    "wmf": "WMF",
    "expomf": "ExpoMF",
    "ips": "IPS",
    "snips": "Self-normalised IPS",
    "clipped_ips": "Clipped IPS",
    "affine_ips": "Affine IPS",
    "nonnegative_ips": "Non-negative IPS",
    "shown_only": "Shown only",
    "shown_ips": "Shown IPS",
    "position_ips": "Position IPS",
    "imputed": "Imputed",
    "dr": "DR",
    "click_rate": "Click rate",
    "bpr": "BPR",
    "ubpr": "UBPR",
    "upl": "UPL",
    "random": "Random",
    "popularity": "Popularity",
    "ips_popularity": "IPS popularity",
    "oracle": "Oracle",
    "naive_mf": "Naive MF",
    "relmf": "Rel-MF",
    "clipped_relmf": "Clipped Rel-MF",
    "likelihood_mf": "Likelihood MF",
    "bayes_mf": "Bayes MF",
    "ceiling": "Ceiling",
    "ease": "EASE",
    "item_knn": "Item-kNN",
    "joint_mf": "Joint MF",
    "mfdu": "MF-DU",
    "shifted_mf": "Shifted MF",
    "Shifted MF, naive_bayes": "Shifted MF, naive Bayes",
    "sample_means": "Sample means",
    "rescaled_mf": "Rescaled MF",
    "neural": "Neural",
    "dr_jl": "DR-JL",
    "mrdr": "MRDR",
}
# By the end of a key. Any other key is spelled out.
KEY_TITLES = {
    "world.exposure.power": "exposure skew",
    "world.exposure.level": "level of exposure",
    "world.exposure.activity": "skew in activity",
    "world.exposure.k": "slate size",
    "world.exposure.floor": "least exposure",
    "world.power": "exposure skew",
    "world.no_support": "share never exposed",
    "world.exposure_share": "exposure's share of the skew",
    "world.relevance.mean": "mean relevance",
    "world.relevance.spread": "weight of taste",
    "world.relevance.quality": "weight of item quality",
    "world.relevance.rank": "dimensions of taste",
    "world.click_noise.irrelevant": "chance of an accidental click",
    "world.click_noise.relevant": "chance that a liked item is clicked",
    "exploration": "exploration",
    "data.keep_repeated": "repeated pairs kept",
    "feedback.repeats": "repeats",
    "examination": "position bias",
}


def key_title(key: str) -> str:
    if known := next((title for end, title in KEY_TITLES.items() if f".{key}".endswith(f".{end}")), None):
        return known
    match key.split("."):
        case [_, "estimators" | "models" | "predictions" | "rankers", label, *options]:
            return " ".join([TITLES.get(label, label), *(option.replace("_", " ") for option in options)])
        case ["world" | "data", *options] if options:
            return " ".join(options).replace("_", " ")
    return key.replace(".", " ").replace("_", " ")


def find_label(name: str, labels: Collection[str]) -> str | None:
    """The method that someone means by its label, or by the name that reports give it, in any case."""
    near = (label for label in labels if name.casefold() in (label.casefold(), TITLES.get(label, "").casefold()))
    return name if name in labels else next(near, None)
