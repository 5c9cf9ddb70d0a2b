"""External data: what a tensor refers to, which files it may name, and how its bytes are found."""
