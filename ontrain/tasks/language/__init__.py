"""Teaching a language model, with LoRA, from the file that is deployed. See `recipe.py`."""
