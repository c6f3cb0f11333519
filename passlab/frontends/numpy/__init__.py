"""The NumPy front end: it runs a Python function on stand-ins for its arrays, and records what it does."""
