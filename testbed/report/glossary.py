"""Spell out the terms that a first screen uses, and no others."""

import re

# By the pattern that finds it.
TERMS = {
    r"[θγ]|\b(SN)?IPS\b|\bDR\b|\bRel-MF\b": "A click needs both exposure and relevance: θ is the chance that a user "
    "sees an item, and γ that they like it.",
    r"logging policy": "The logging policy is the ranker that made the log.",
    r"\b[Ss]lates?\b": "A slate is the list of items that one request shows.",
    r"\b[Pp]ropensit": "A propensity is the chance that an item was shown.",
    r"\b(SN)?IPS\b": "IPS is inverse propensity scoring: a click counts 1/θ.",
    r"\bSNIPS\b": "SNIPS is IPS over the sum of its weights.",
    r"\bDR\b": "DR is doubly robust: a guess at γ, corrected by IPS.",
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


def glossary(text: str) -> str:
    return " ".join(meaning for pattern, meaning in TERMS.items() if re.search(pattern, text))
