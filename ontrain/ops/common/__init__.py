"""What several operators have in common: the bases of families, and pieces of their arithmetic."""
