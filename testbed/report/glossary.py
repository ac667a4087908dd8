"""Spell out the terms that a text uses, and no others."""

import re
from itertools import compress

# By the pattern that finds it.
TERMS = {
    r"θ": "θ is the chance that a user sees an item.",
    r"γ": "γ is the chance that a user likes an item.",
    r"exposure skew": "The higher the exposure skew, the more of all exposure goes to a few items.",
    r"\bNaive\b|naive (MF|training)": "Naive methods ignore exposure: no click means no interest.",
    r"\bCeiling\b": "The ceiling is the best that any method could expect from the same data.",
    r"Shifted MF": "Shifted MF is plain MF, moved to the estimated mean of all ratings.",
    r"Rescaled MF": "Rescaled MF is naive MF, with its scores divided by the chance of exposure.",
    r"Sample means": "Sample means ranks the items for everyone by how much a random sample liked them.",
    r"\bfloor\b": "A floor is the least propensity that IPS uses.",
    r"ideal loss": "The ideal loss is a model's error against what users truly like.",
    r"\d predictions|prediction:": "A prediction is a fixed guess at relevance, whose error is to be estimated.",
    r"\(simulated\)": "A bias that is not marked as simulated is exact.",
    r"repeated pairs": "Repeated pairs are test items that the user also has in training.",
    r"Click rate": "The model Click rate ranks items by their clicks per impression.",
    r"Shown IPS": "Shown IPS weights every impression, clicked or not.",
    r"imputation": "The imputation is DR's guess at relevance.",
    r"\bimpressions\b": "Impressions are what was shown, clicked or not.",
    r"random (rows|requests|slates)": "In a random request, chance chose the items.",
    r"\b[Ll]ogistic MF|Likelihood MF": "Logistic or likelihood MF fits the chance of a click.",
    r"\((smallest|largest|last) of ": "A row of several settings shows one of them, with its own interval.",
    r"logging policy": "The logging policy is the ranker that made the log.",
    r"\barms?\b": "An arm is one of the rankers that an A/B test ran side by side.",
    r"\b[Oo]ffline\b": "An offline estimate comes from the rows of other rankers.",
    r"\b[Ss]lates?\b": "A slate is the list of items that one request shows.",
    r"\b[Pp]ropensit": "A propensity is the chance that an item was shown.",
    r"\b(SN)?IPS\b": "IPS is inverse propensity scoring: an observation counts more, the less likely it was.",
    r"\bClipped\b": "Clipping caps those weights.",
    r"\bSNIPS\b": "SNIPS is IPS over the sum of its weights.",
    r"\bDR\b": "DR is doubly robust: a guess at relevance, corrected by IPS.",
    r"MF\b": "MF is matrix factorisation.",
    r"\bRel-MF\b": "Rel-MF is MF on the IPS loss.",
    r"\bWMF\b": "WMF gives clicks a fixed extra weight.",
    r"\bExpoMF\b": "ExpoMF weights by a guess at exposure.",
    r"\bU?BPR\b": "BPR is Bayesian personalised ranking, a loss on pairs of items.",
    r"\bnDCG\b": "nDCG (normalised discounted cumulative gain) scores the top of a ranking; the best order has 1.",
    r"\bDCG\b": "DCG (discounted cumulative gain) adds up the relevance at the top of a ranking.",
    r"\bMAP\b": "MAP is mean average precision.",
    r"\bAUC\b": "AUC is the share of pairs in the right order.",
    r"\bRMSE\b": "RMSE is the root mean squared error: bias and noise together.",
    r"\bMSE\b": "MSE is the mean squared error.",
    r"\bMAE\b": "MAE is the mean absolute error.",
}


def glossary(text: str, earlier: str = "") -> str:
    """Terms that the `earlier` text has were explained there."""
    is_new = (re.search(pattern, text) and not re.search(pattern, earlier) for pattern in TERMS)
    return " ".join(compress(TERMS.values(), is_new))
