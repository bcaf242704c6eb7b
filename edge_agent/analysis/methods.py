"""The names of the fusion configurations. The first eight are those of Aguileta et al."""

BASELINE = "aggregation"
METHODS = {
    BASELINE: "one random forest on all features",
    "voting_shuffled": "three forests, each on a shuffled third of the features, vote",
    "voting": "three forests, each on a third of the features, vote",
    "voting_all": "a forest, a tree and a logistic regression on all features vote",
    "stacking_shuffled": "a forest combines three forests, each on a shuffled third of the features",
    "stacking": "a forest combines three forests, each on a third of the features",
    "stacking_all": "a forest combines a forest, a tree and a logistic regression on all features",
    "adaboost": "boosted forests on all features",
    "simple_average": "the mean of one forest per sensor",
    "dempster_shafer": "weighted Dempster-Shafer fusion of one forest per sensor",
}
PAPER_METHODS = tuple(METHODS)[:8]
