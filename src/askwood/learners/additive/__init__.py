"""The additive learner: bagged cyclic boosting of one score table per feature or pair."""
