"""How compiled loops are built, vectorised and shared between processor cores."""
