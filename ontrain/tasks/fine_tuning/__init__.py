"""From a model and labelled data to the best file, with no options. See `recipe.py`."""
