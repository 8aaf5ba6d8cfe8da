"""The models that users build and load."""
