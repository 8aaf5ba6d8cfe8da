"""The plain Vision Transformer. Read encoder.py first: it runs from top to bottom."""
