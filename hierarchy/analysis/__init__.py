"""What is done with a fit or a model: tests, checks, prediction, comparison and planning."""
