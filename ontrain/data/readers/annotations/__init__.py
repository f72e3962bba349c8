"""Annotated photos: boxes and masks, in the formats that labelling tools write."""
