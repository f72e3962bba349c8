"""`fine_tune`: from a model and a folder of photos or a table to the best file, with no options. See `recipe.py`."""
