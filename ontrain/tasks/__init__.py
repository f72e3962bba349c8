"""Reading each kind of data for a model, where that may take running the model."""
