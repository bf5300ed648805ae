"""The conditions of a rule's `match`, each of which judges one value. `operators.py` lists them."""
