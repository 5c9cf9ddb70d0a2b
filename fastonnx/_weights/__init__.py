"""A model's weights by name, wherever it keeps them."""
