"""Pictures, as RGB uint8 arrays."""
