"""`probe`: load a model and measure what no setting proves."""
