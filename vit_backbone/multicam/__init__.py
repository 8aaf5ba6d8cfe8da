"""Tokens from many cameras."""
