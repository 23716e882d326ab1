"""The one model that every learner produces: trees, prediction, wording and the file."""
