"""Swapping every config that a library ships, and trying each result. Run: python -m tools.sweep"""
